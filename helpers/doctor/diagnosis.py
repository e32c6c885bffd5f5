"""The doctor's report, for a terminal, a notebook or a bug tracker."""

import json
import textwrap
from dataclasses import asdict, dataclass
from html import escape

from tabulate import tabulate

from helpers.base.display import Tone, panel, prose, table
from helpers.doctor.machine import Machine
from helpers.doctor.parts_table import summarize
from helpers.doctor.redaction import without_user_names
from helpers.doctor.rules.finding import Finding

_HEADERS = ("Part", "Found", "Result")
_LIBRARY_HEADERS = ("Library", "Loaded by", "Found through", "Folder")


@dataclass(frozen=True, repr=False)
class Diagnosis:
    machine: Machine
    findings: list[Finding]

    @property
    def healthy(self) -> bool:
        return all(finding.severity != "problem" for finding in self.findings)

    def as_json(self) -> str:
        """Everything that was seen, without users' names."""
        content = {
            "healthy": self.healthy,
            "findings": list(map(asdict, self.findings)),
            "machine": asdict(self.machine),
        }
        return json.dumps(without_user_names(content), indent=2)

    def as_text(self, *, with_libraries: bool = True) -> str:
        sections = [tabulate(summarize(self.machine), _HEADERS, disable_numparse=True)]
        if with_libraries and self.machine.libraries:
            rows = [
                (copy.name, ", ".join(copy.loaded_by) or "-", copy.found_through, copy.folder)
                for copy in self.machine.libraries
            ]
            sections.append(tabulate(rows, _LIBRARY_HEADERS, disable_numparse=True))
        return "\n\n".join([*sections, *map(_finding_text, self.findings), self._verdict()])

    def __repr__(self) -> str:
        return self.as_text(with_libraries=False)

    def _repr_html_(self) -> str:
        parts = [table(summarize(self.machine), _HEADERS)]
        for finding in self.findings:
            body = f"<div>{prose(finding.cause)}</div><div>{prose(finding.fix)}</div>"
            body += "".join(f"<pre>{escape(command)}</pre>" for command in finding.commands)
            tone: Tone = "bad" if finding.severity == "problem" else "neutral"
            parts.append(panel(tone, f"{finding.severity.title()}: {finding.kind}", html=body))
        parts.append(panel("good" if self.healthy else "bad", self._verdict()))
        return "".join(part.html for part in parts)

    def _verdict(self) -> str:
        severities: list[str] = [finding.severity for finding in self.findings]
        problems, warnings = (_count(severities.count(word), word) for word in ("problem", "warning"))
        if self.healthy and "cut short" in map(self.machine.status, self.machine.checks):
            return f"Not all was checked: {problems} so far, {warnings}."
        return f"{'Healthy' if self.healthy else 'Not healthy'}: {problems}, {warnings}."


def _finding_text(finding: Finding) -> str:
    wrapper = textwrap.TextWrapper(100, "  ", "  ", break_long_words=False, break_on_hyphens=False)
    paragraphs = map(wrapper.fill, f"{finding.cause}\n{finding.fix}".splitlines())
    commands = [f"    {command}" for command in finding.commands]
    return "\n".join([f"{finding.severity.title()}: {finding.kind}", *paragraphs, *commands])


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
