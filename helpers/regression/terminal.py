"""What `trtlab run` and `trtlab compare` print."""

from collections.abc import Iterator
from pathlib import Path

from helpers.regression.comparing import Comparison
from helpers.regression.run_record import NotebookResult, Run
from helpers.regression.tolerances import REPEATS


def result_text(result: NotebookResult, name_width: int) -> str:
    skips = f"  {len(result.skipped)} skipped" if result.skipped else ""
    grades = f"  {_score([result])}" if result.exercises else ""
    line = f"{result.name:{name_width}}  {result.status:11} {result.seconds:4.0f} s{skips}{grades}"
    return "\n    ".join(filter(None, [line, result.error, *result.cuts]))


def run_summary(run: Run, out: Path) -> Iterator[str]:
    results = run.notebooks
    if any(result.exercises for result in results):
        yield f"{_score(results)}."
    if unreached := [name for r in results for name, grade in r.exercises.items() if grade == "not reached"]:
        yield f"Not reached: {', '.join(unreached)}."
    if any(m.is_timing and len(m.repeats) < REPEATS for r in results if r.passed for m in r.measurements):
        yield f"To use this run's timings as a baseline for `trtlab compare`, add --repeat {REPEATS}."
    passed, skipped = sum(r.passed for r in results), sum(len(r.skipped) for r in results)
    yield f"Passed: {passed} of {len(results)}. Steps skipped: {skipped}. Report: {out / 'index.html'}"


def comparison_paragraphs(comparison: Comparison) -> Iterator[str]:
    base, new = comparison.base, comparison.new
    sections = {
        "Versions that changed": [
            f"{name}: {base.versions.get(name) or 'absent'} -> {new.versions.get(name) or 'absent'}"
            for name in base.versions | new.versions
            if base.versions.get(name) != new.versions.get(name)
        ],
        "Other changes": comparison.texts("other"),
        "Undecided": comparison.texts("undecided"),
        "To decide, run": comparison.reruns,
        "Regressions": comparison.texts("regression"),
    }
    yield from ("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)
    if base.machine != new.machine:
        yield f"Timings do not gate: the hardware differs.\n  was: {base.machine}\n  now: {new.machine}"
    elif max(base.jobs, new.jobs) > 1:
        yield "Timings do not gate: notebooks ran side by side."
    measured = sum(len(result.measurements) for result in base.notebooks)
    counts = f"Notebooks in the baseline: {len(base.notebooks)}; measurements: {measured}"
    yield f"{_headline(comparison)}. {counts}."


def _headline(comparison: Comparison) -> str:
    regressions, undecided = (len(comparison.texts(verdict)) for verdict in ("regression", "undecided"))
    if regressions:
        rest = f". Undecided: {undecided}" if undecided else ""
        return f"{regressions} regression{'s' if regressions > 1 else ''}{rest}"
    if not comparison.has_baseline:
        return "Nothing was compared: no notebook of the baseline passed. Make a new baseline"
    if undecided:
        return f"Undecided: {undecided} measurement{'s need' if undecided > 1 else ' needs'} more runs"
    return "No regressions"


def _score(results: list[NotebookResult]) -> str:
    grades = [grade for result in results for grade in result.exercises.values()]
    return f"{grades.count('passed')} of {len(grades)} exercises passed"
