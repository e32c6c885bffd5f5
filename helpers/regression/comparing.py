"""What got worse between two runs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from helpers.book.copies.editions import is_page_or_new_edition
from helpers.book.records.measurement import Measurement
from helpers.regression.reruns import deciding_commands
from helpers.regression.run_record import NotebookResult, Run, load_run
from helpers.regression.tolerances import REPEATS, Finding, judge, show_tolerance


@dataclass(frozen=True)
class Comparison:
    base: Run
    new: Run
    findings: list[Finding]
    reruns: list[str]
    """The commands that decide what is undecided."""

    @property
    def has_baseline(self) -> bool:
        """Whether any notebook of the new run had a pass to be held to."""
        names = {result.name for result in self.new.notebooks}
        return any(result.passed and result.name in names for result in self.base.notebooks)

    def passed(self, strict: bool) -> bool:
        return self.has_baseline and not (self.texts("regression") or (strict and self.texts("undecided")))

    def texts(self, verdict: str) -> list[str]:
        return [finding.text for finding in self.findings if finding.verdict == verdict]


def compare_runs(base_path: Path, new_path: Path) -> Comparison:
    """Each path is a run's folder, or its record alone."""
    base, new = load_run(base_path), load_run(new_path)
    before, after = ({result.name: result for result in run.notebooks} for run in (base, new))
    findings = [
        finding._replace(text=f"{name}: {finding.text}")
        for name in before | after
        # Release 0.1 ran the pages too.
        if name in after or base.command or not is_page_or_new_edition(Path(f"{name}.ipynb"))
        for finding in _notebook_findings(before.get(name), after.get(name), base, new)
    ]
    return Comparison(base, new, findings, deciding_commands(findings, (base_path, base), (new_path, new)))


def _notebook_findings(
    old: NotebookResult | None, new: NotebookResult | None, base_run: Run, new_run: Run
) -> Iterator[Finding]:
    if new is None:
        yield Finding("missing from the new run", "regression")
        return
    if not new.passed:
        history = "" if old is None or old.passed else ", and did not pass before"
        yield Finding(f"{new.status}{history}. {new.error}", "regression")
        return  # That its measurements are gone too would only bury the cause.
    if old is None:
        yield Finding("new notebook")
        return
    if not old.passed:
        yield Finding(f"now passes; in the baseline, its status was {old.status!r}")
    if old.parameters != new.parameters:
        yield Finding(f"parameters were {old.parameters}, now {new.parameters}")

    ran = {step.title for step in old.steps if not step.skipped}
    for step in Counter(new.skipped) - Counter(old.skipped):
        if step.title in ran:
            yield Finding(f'"{step.title}" ran before and is now skipped (needs {step.need})', "regression")
        else:
            yield Finding(f'"{step.title}" is new, and skipped (needs {step.need})')
    for name, grade in new.exercises.items():
        if grade != "passed" == old.exercises.get(name):
            yield Finding(f"exercise {name} passed before, and is now {grade}", "regression")

    before, after = old.measurements_by_name(), new.measurements_by_name()
    for name in before | after:
        yield from _series_findings(before.get(name, []), after.get(name, []), base_run, new_run)


def _series_findings(
    old: list[Measurement], new: list[Measurement], base_run: Run, new_run: Run
) -> Iterator[Finding]:
    """The values of one name, paired in the order in which they were recorded."""
    name, count = (old or new)[0].name, max(len(old), len(new))
    base_counts = base_run.jobs == 1 and base_run.machine == new_run.machine
    for index in range(count):
        label = name if count == 1 else f"{name} ({index + 1} of {count})"
        if index >= len(new):
            yield Finding(f"{label}: no longer measured", "regression")
        elif not old:
            yield Finding(f"{label}: {new[index].show(new[index].value)}, new")
        elif base_run.command is None and index < count - 1:
            yield Finding(f"{label}: release 0.1 kept only the last value", "undecided", REPEATS)
        else:
            was, now = old[min(index, len(old) - 1)], new[index]  # Added values are held to the last one.
            if was.tolerance != now.tolerance:
                yield Finding(f"{label}: tolerance was {show_tolerance(was)}, now {show_tolerance(now)}")
            if finding := judge(was, now, base_counts=base_counts, new_counts=new_run.jobs == 1):
                yield finding._replace(text=f"{label}: {finding.text}")
