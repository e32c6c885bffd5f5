"""What got worse between two runs."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from helpers.book.copies.editions import is_page_or_new_edition
from helpers.book.records.measurement import Measurement
from helpers.book.records.units import standard_unit
from helpers.regression.results import NotebookResult, Run

_TIMING_TOLERANCE = "15%"
_OTHER_TOLERANCE = "1%"


@dataclass(frozen=True)
class Change:
    notebook: str
    text: str
    is_regression: bool


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    versions: dict[str, tuple[str | None, str | None]]
    """The libraries that differ, with the old and the new version."""
    timings_ignored: str
    """Why timings do not gate, if they do not."""
    compared: int
    """How many notebooks of the new run had a pass in the baseline to be held to."""

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.is_regression]


def compare_runs(base: Run, new: Run) -> Comparison:
    timings_ignored = ""
    if base.machine != new.machine:
        timings_ignored = f"the hardware differs.\n  was: {base.machine}\n  now: {new.machine}"
    elif max(base.jobs, new.jobs) > 1:
        timings_ignored = "notebooks ran side by side. Run both with --jobs 1."

    before, after = ({result.name: result for result in run.notebooks} for run in (base, new))
    changes = [
        Change(name, text, is_regression)
        for name in before | after
        if name in after or not is_page_or_new_edition(Path(f"{name}.ipynb"))  # Release 0.1 ran those too.
        for text, is_regression in _notebook_changes(before.get(name), after.get(name), not timings_ignored)
    ]
    pairs = {name: (base.versions.get(name), new.versions.get(name)) for name in base.versions | new.versions}
    compared = sum(old.passed for name, old in before.items() if name in after)
    return Comparison(changes, {n: p for n, p in pairs.items() if p[0] != p[1]}, timings_ignored, compared)


def _notebook_changes(
    old: NotebookResult | None, new: NotebookResult | None, gate_timings: bool
) -> Iterator[tuple[str, bool]]:
    if new is None:
        yield "missing from the new run", True
        return
    if not new.passed:
        history = "" if old is None or old.passed else ", and did not pass before"
        yield f"{new.status}{history}. {new.error}", True
        return  # That its measurements are gone too would only bury the cause.
    if old is None:
        yield "new notebook", False
        return
    if not old.passed:
        yield f"now passes; in the baseline, its status was {old.status!r}", False
    if old.parameters != new.parameters:
        yield f"parameters were {old.parameters}, now {new.parameters}", False

    ran = {step.title for step in old.steps if not step.skipped}
    for step in Counter(new.skipped) - Counter(old.skipped):
        history = "ran before and is now skipped" if step.title in ran else "is new, and skipped"
        yield f'"{step.title}" {history} (needs {step.need})', step.title in ran

    measured = {measurement.name: measurement for measurement in new.measurements}
    for was in old.measurements:
        if (now := measured.pop(was.name, None)) is None:
            yield f"{was.name}: no longer measured", True
        else:
            yield from _measurement_changes(was, now, gate_timings)
    for now in measured.values():
        yield f"{now.name}: {now.show(now.value)}, new", False


def _measurement_changes(
    old: Measurement, new: Measurement, gate_timings: bool
) -> Iterator[tuple[str, bool]]:
    text = f"{new.name}: {_show_change(old, old.value, new, new.value)}"
    if (standard_unit(old.unit), old.better) != (standard_unit(new.unit), new.better):
        yield f"{text}, which cannot be compared: its unit or direction changed", True
        return
    if old.tolerance != new.tolerance:
        yield f"{new.name}: tolerance was {_show_tolerance(old)}, now {_show_tolerance(new)}", False
    if old.value:
        percent = 100 * (new.value / abs(old.value) - math.copysign(1, old.value))
        text += f" ({percent:{'+.2g' if 0 < abs(percent) < 0.1 else '+.1f'}}%)"

    # A busy machine slows some calls and some processes. A real slowdown slows the fastest call too.
    before, after, noise = old.value, new.value, statistics.median(old.repeats or [old.value])
    if old.fastest is not None and old.fast is not None and new.fastest is not None:
        before, after, noise = old.fastest, new.fastest, old.fast
        text += f", fastest call {_show_change(old, before, new, after)}"
    worse = _past_tolerance(before, after, new)
    if worse and new.is_timing and not gate_timings:
        yield f"{text}, not gated", False
    elif worse and (not new.is_timing or _loss(noise, after, new) > 0):
        doubt = (
            ". On a shared machine, confirm with --repeat 3" if new.is_timing and len(new.repeats) < 2 else ""
        )
        yield f"{text}, past its tolerance of {_show_tolerance(new)}{doubt}", True
    elif worse or _past_tolerance(old.value, new.value, new):
        yield f"{text}, within its noise", False
    elif _past_tolerance(after, before, new):
        yield f"{text}, better", False


def _show_change(old: Measurement, before: float, new: Measurement, after: float) -> str:
    """With as many digits as it takes to tell the two apart."""
    digits = next((n for n in range(4, 18) if f"{before:.{n}g}" != f"{after:.{n}g}"), 4)
    return f"{old.show(before, digits)} -> {new.show(after, digits)}"


def _tolerance(measurement: Measurement) -> float | str:
    default = _TIMING_TOLERANCE if measurement.is_timing else _OTHER_TOLERANCE
    return default if measurement.tolerance is None else measurement.tolerance


def _show_tolerance(measurement: Measurement) -> str:
    tolerance = _tolerance(measurement)
    return f"{tolerance} of the baseline" if isinstance(tolerance, str) else measurement.show(tolerance)


def _past_tolerance(before: float, after: float, measurement: Measurement) -> bool:
    tolerance = _tolerance(measurement)
    allowed = abs(before) * float(tolerance[:-1]) / 100 if isinstance(tolerance, str) else tolerance
    loss = _loss(before, after, measurement)
    return loss > allowed and not math.isclose(loss, allowed)


def _loss(before: float, after: float, measurement: Measurement) -> float:
    return after - before if measurement.better == "lower" else before - after
