"""The line most likely to be the root cause, in a log whose error the catalogue does not know."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import filterfalse, islice

from helpers.doctor.explain.findings import Finding, find_faults, only_warns
from helpers.doctor.explain.log_levels import is_verbose, is_warning
from helpers.doctor.explain.searching import Hit, Log

TO_REPORT = (
    "the whole log, from a verbose run",
    "the output of `trtlab doctor`, which lists the GPU, the driver and each library's version",
    "the command or the few lines of code that fail, with the inputs' shapes and types",
    "the smallest model that shows it, how it was exported, and what `trtlab check` says of it",
)
_PHRASES = (
    *("error", "exception", "[e]", "[f]", "[e:", "[!]", "fatal", "fail", "assert", "what():", "错误"),
    *("unavailable:", "segmentation fault", "core dumped", "killed", "aborted", "terminate called"),
)
_LINES_READ = 200
# From the most telling to the least. A library logs its reason before Python raises over the result.
_TIERS = [
    re.compile(pattern)
    for pattern in (
        r"\[[EF]\]|\[E:|Error Code|\] (INTERNAL )?ERROR: |^[EF]\d{4} [\d:.]+ \d+ \w+\.cc|UNAVAILABLE: "
        r"|: (fatal )?error\b[ \w]*:|^CMake Error|what\(\):|错误|Assertion .* failed",
        r"^\W*[\w.]*(Error|Exception|Fail|Interrupt|pybind11_state\.\w+)(: |$)",
        r"(?i)\b(error|fatal|exception|failure)\b ?[:\]]|^\[!\]",
        r"(?i)segmentation fault|core dumped|bus error|^killed|^aborted|^terminate called"
        r"|&&&& FAILED|\bfailed\b",
    )
]
# Source code in a traceback, counts of no errors, and probes that are allowed to fail.
_NO_FAULT = re.compile(
    r"^\s*(raise|except|assert|File|if|return|print|def|class)\b|^[\s>-]*\d+ +(raise|except|assert)\b"
    r"|(?i:\b(0|no) (tests? )?(errors?|fail\w+)|\b(errors?|fail\w+)\W{1,3}0\b(?!\.)"
    r"|(abs|rel|max|mean|val|test|train)\w* error)|^-- "
    r"|^\s+[\w.]+\(.*\)$|pip's dependency resolver|simplifier failure"
)
# These say only that something else went wrong.
_CONSEQUENCE = re.compile(
    r"(?i)engine(Ptr)? != nullptr|engine (set up|creation) failed|building engine failed|ld returned"
    r"|failed to load all models|parsing model failed|could not be created from"
    r"|failed to (build|parse|create) |NVDSINFER_\w+_FAILED"
    r"|subprocess-exited|--- (begin|end) node|CalledProcessError"
)


@dataclass(frozen=True)
class Unknown:
    line: str
    line_number: int


def likeliest_cause(log: Log) -> Unknown | None:
    """None if no line looks like an error."""
    if _passed(log):
        return None
    for *_, number, line in sorted(set(_suspects(log))):
        if not find_faults(Log(line)):  # A line that the catalogue has weighed is not unknown.
            return Unknown(line, number + 1)
    return None


def failed_step(log: Log, unknown: Unknown | None) -> Finding | None:
    """A line that says only which step failed, unless the unknown line may say why."""
    failed = next(filterfalse(only_warns, find_faults(log, last_resort=True)), None)
    if failed is None or _passed(log):
        return None
    if unknown is None or _CONSEQUENCE.search(unknown.line):
        return failed
    tells_more = _CONSEQUENCE.search(failed.line) and _TIERS[0].search(unknown.line)
    return None if tells_more or unknown.line_number < failed.line_number else failed


def _passed(log: Log) -> bool:
    return log.holds("&&&& passed") and not log.holds("&&&& failed") and not log.holds("traceback (most")


def _suspects(log: Log) -> Iterator[tuple[bool, int, int, str]]:
    for phrase in _PHRASES:
        for hit in islice((hit for hit in log.find(phrase) if _may_be_an_error(log, hit)), _LINES_READ):
            line = log.quote(hit)
            tier = next((index for index, pattern in enumerate(_TIERS) if pattern.search(line)), None)
            if tier is not None and not _NO_FAULT.search(line):
                yield bool(_CONSEQUENCE.search(line)), tier, hit.first_line, line


def _may_be_an_error(log: Log, hit: Hit) -> bool:
    line = log.squeezed_around(hit)
    return hit.first_line == hit.last_line and not is_verbose(line) and not is_warning(line)
