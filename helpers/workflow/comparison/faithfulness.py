"""Whether an output is no further from the reference than its precision makes it, channel by channel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from helpers.measure.channels import channel_scales, slices_by_axis
from helpers.measure.differences import counted_values, finite_pair

MARGIN = 3.0
"""A channel may be off by this many times what it is in the worst of the emulations."""
_NEGLIGIBLE = 1e-3
"""Of a channel's own size. It covers a GPU's approximate exp and tanh, and sums in another order."""
_ROUND_OFF = 1e-5
_ROWS_BY_CHANCE = 0.02


@dataclass
class Faithfulness:
    output: str
    ratio: float | None
    """The error over what rounding explains, in the worst channel. None where no emulation can tell."""
    finding: str = ""
    """What was counted, for integers and for picked rows."""
    channel: str = ""
    """The worst one, such as `y[:, 4, :]`."""
    passed: bool = field(init=False)

    def __post_init__(self) -> None:
        self.passed = self.ratio is None or self.ratio <= MARGIN


def judge_values(
    name: str,
    expected: np.ndarray,
    actual: np.ndarray,
    draws: Sequence[np.ndarray],
    bounds: Sequence[np.ndarray] = (),
    *,
    rounds: bool = True,
    row_axis: int | None = None,
) -> Faithfulness:
    """`draws` are emulations, and `bounds` are those in which every product truncates.

    A model that `rounds` may break a tie in an integer output either way. Picked rows lie along `row_axis`.
    """
    if expected.dtype.kind != "f":
        usual = max((np.count_nonzero(draw != expected) for draw in (*draws, *bounds)), default=0)
        differing = int(np.count_nonzero(actual != expected))
        allowed = MARGIN * usual + _NEGLIGIBLE * counted_values(expected) * rounds
        return Faithfulness(name, _ratio(differing, allowed), f"{differing} of {expected.size} values differ")
    if not expected.size:
        return Faithfulness(name, 0.0)
    finite = finite_pair(expected, expected)[0]
    scales = channel_scales(finite)

    def difference(other: np.ndarray) -> np.ndarray:
        return np.subtract(*finite_pair(expected, other)) / scales

    error, sizes, worst = difference(actual), finite / scales, Faithfulness(name, 0.0)
    noises, biases = list(map(difference, draws)), []
    if row_axis is not None:
        error = _without_worst_rows(error, row_axis)
    for bound in bounds if noises else ():
        biases.append(_part_along(difference(bound) - noises[0], error - sum(noises) / len(noises)))
        error = error - biases[-1]
    # Any one value may be as far off as the worst emulated one: a step of Round, or a ReLU that wakes.
    one_value = 2 * max((np.abs(noise).max() for noise in noises), default=0.0) + _ROUND_OFF
    for others in slices_by_axis(expected.shape):
        errors = _rms(error, others)
        allowed = _NEGLIGIBLE * _rms(sizes, others) + one_value / math.sqrt(expected.size / errors.size)
        if noises:  # An emulation may have dropped any picked row, so each is held to the noisiest.
            by_row = row_axis is not None and row_axis not in others
            allowed += MARGIN * np.max([_rms(noise, others) for noise in noises], axis=None if by_row else 0)
        allowed += sum(_rms(bias, others) for bias in biases)
        if (ratios := MARGIN * errors / allowed).max() > (worst.ratio or 0):
            place = [":" if axis in others else str(ratios.argmax()) for axis in range(expected.ndim)]
            worst = Faithfulness(name, float(ratios.max()), channel=f"{name}[{', '.join(place)}]")
    return worst


def judge_rows(name: str, rows: int, unpaired: int, in_draws: Sequence[int]) -> Faithfulness:
    """A near tie can drop a row, and no number of emulations meets every tie."""
    allowed = 2 * max(in_draws, default=0) + 1 + _ROWS_BY_CHANCE * rows
    return Faithfulness(name, _ratio(unpaired, allowed), f"{unpaired} of {rows} rows have no match")


def _without_worst_rows(error: np.ndarray, axis: int) -> np.ndarray:
    """Late in a list, a row whose partner missed the cut by a near tie gets paired with a lookalike."""
    by_row = np.moveaxis(error, axis, 0).copy()
    tail = by_row[len(by_row) // 2 :]
    largest_first = np.argsort(-_rms(tail, tuple(range(1, tail.ndim))))
    tail[largest_first[: int(_ROWS_BY_CHANCE * len(by_row))]] = 0
    return np.moveaxis(by_row, 0, axis)


def _part_along(direction: np.ndarray, error: np.ndarray) -> np.ndarray:
    """As much of `direction` as the error shows: some of a GPU's kernels truncate, and the others do not."""
    length = np.vdot(direction, direction)
    return direction * (np.clip(np.vdot(error, direction) / length, 0, 1) if length else 0)


def _ratio(count: int, allowed: float) -> float:
    return MARGIN * float(count / allowed) if allowed else math.inf if count else 0.0


def _rms(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return np.sqrt(np.mean(np.square(values, dtype=np.float64), axes)).ravel()
