"""The catalogue of faults, read from catalogue/*.toml. docs/adding-an-error.md describes the format."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True)
class Sign:
    """One way in which a kind shows in a log."""

    says: list[str]
    severity: Severity = "error"
    near: re.Pattern[bytes] | None = None
    unless: re.Pattern[bytes] | None = None
    log_has: tuple[str, ...] = ()
    log_lacks: tuple[str, ...] = ()
    broad: bool = False
    """It points to a family of faults, so an error with a more exact sign comes first."""
    last_resort: bool = False
    """It says only that a step failed, so it counts only if no earlier line may say why."""


@dataclass(frozen=True)
class Sentence:
    """Part of a cause or a fix. It is left out if the log does not fill in its {details}."""

    say: str
    when: str = ""
    system: Literal["linux", "windows", ""] = ""
    language: Literal["python", "c++", ""] = ""


@dataclass(frozen=True)
class Kind:
    name: str
    stage: str
    """Its page in docs/troubleshooting/."""
    topic: str
    title: str
    example: str
    signs: list[Sign]
    cause: list[Sentence]
    fix: list[Sentence]
    details: tuple[str, ...] = ()
    leads_to: tuple[str, ...] = ()
    aftermath: bool = False
    """Many faults end this way, so any other error in the log comes first."""


@cache
def catalogue() -> list[Kind]:
    kinds = []
    for path in sorted(Path(__file__).with_name("catalogue").glob("*.toml")):
        entries = tomllib.loads(path.read_text(encoding="utf-8"))
        stage, topic = entries.pop("stage"), entries.pop("topic")
        kinds += [_kind(name=name, stage=stage, topic=topic, **entry) for name, entry in entries.items()]
    return kinds


def _kind(*, signs: list[Any], cause: list[Any], fix: list[Any], **rest: Any) -> Kind:
    return Kind(signs=list(map(_sign, signs)), cause=_sentences(cause), fix=_sentences(fix), **rest)


def _sign(entry: dict[str, Any]) -> Sign:
    if "cuda_errors" in entry:
        entry = _by_number(entry.pop("cuda_errors")) | entry
    # These run on squeezed text. VERBOSE lets the catalogue write them with spaces all the same.
    patterns = {key: re.compile(entry[key].encode(), re.VERBOSE) for key in entry.keys() & {"near", "unless"}}
    fields: dict[str, Any] = entry | patterns
    return Sign(**fields)


def _by_number(codes: list[int]) -> dict[str, Any]:
    """Many programs print CUDA's status as a bare number, each in its own way."""
    return {
        "says": ["cuda error", "cuda failure", "cuda runtime error", "cuda runtime api error"],
        "near": r"cuda(runtime(api)?)?(error|failure)(in[\w:<>~]{1,50}?:|code|at.{1,200}?code)?[:=(]{0,2}"
        rf"({'|'.join(map(str, codes))})(?!\.?\d|e-|:cuda)",
    }


def _sentences(entries: list[Any]) -> list[Sentence]:
    return [Sentence(entry) if isinstance(entry, str) else Sentence(**entry) for entry in entries]
