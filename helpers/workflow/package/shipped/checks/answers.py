"""Holding a run's outputs to the known ones, with as much room as rounding needs."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from helpers.measure.differences import find_problem, finite_pair
from helpers.workflow.comparison.faithfulness import MARGIN, Faithfulness, judge_rows, judge_values
from helpers.workflow.comparison.rows import RowSet, pair_rows
from helpers.workflow.package.shipped.runner.manifest import Case

Arrays = Mapping[str, np.ndarray]
_LARGE_ERROR = 0.1
_BY_CHANCE = 6
"""Over the root of the number of values: how much larger one outcome of rounding may be than the others."""


class KnownCase:
    def __init__(self, folder: Path, case: Case) -> None:
        self._case = case
        self.inputs, self.outputs, self._rounded, self._truncated = (
            {name: np.load(folder / file) for name, file in files.items()}
            for files in (case["inputs"], case["outputs"], case["rounded"], case["truncated"])
        )

    def is_identical(self, outputs: Arrays) -> bool:
        return all(np.array_equal(outputs.get(name, ()), known) for name, known in self.outputs.items())

    def faults(self, outputs: Arrays) -> list[str]:
        """What rounding does not explain."""
        return list(self._faults(dict(outputs)))

    def _faults(self, outputs: dict[str, np.ndarray]) -> Iterator[str]:
        for name, known in self.outputs.items():
            if name not in outputs or outputs[name].dtype != known.dtype:
                yield f"{name!r} is missing, or is not {known.dtype}"
                return
        for rows in self._case["rows"]:
            if (row_set := RowSet(tuple(rows["names"]), rows["axis"])).fits(self.outputs, outputs):
                pairing = pair_rows(row_set, self.outputs, outputs)
                outputs |= pairing.outputs
                if not judge_rows("", pairing.rows, pairing.unpaired, [rows["unpaired"]]).passed:
                    yield f"{rows['names']}: {pairing.unpaired} of {pairing.rows} rows have no match"
                if (
                    pairing.out_of_order
                    or not judge_rows("", pairing.rows, pairing.moved, [rows["moved"]]).passed
                ):
                    yield f"{rows['names']}: the rows are in another order"
        for name, known in self.outputs.items():
            if problem := find_problem(known, outputs[name]):
                yield f"{name!r}: {problem}"
            elif not (answer := self._judge(name, outputs[name])).passed:
                error = f"an error of {answer.ratio:.1f} times what rounding explains (limit {MARGIN:g})"
                yield f"{name!r}: {answer.finding or error}"
            elif (whole := _relative_error(known, outputs[name])) > (limit := self._largest_error(name)):
                yield f"{name!r}: a relative error of {whole:.3f} (limit {limit:.3f})"

    def _largest_error(self, name: str) -> float:
        """INT8 may round by a tenth, and three times that would pass a model that lacks a layer."""
        known = self.outputs[name]
        margin = 1 + _BY_CHANCE / math.sqrt(max(known.size, 1))
        return max(margin * _relative_error(known, self._rounded[name]), _LARGE_ERROR)

    def _judge(self, name: str, actual: np.ndarray) -> Faithfulness:
        known, rounded = self.outputs[name], self._rounded[name]
        if name in self._case["counts"]:
            off, usual = (int(np.abs(counts.astype(int) - known).sum()) for counts in (actual, rounded))
            return judge_rows(name, int(known.sum()), off, [usual])
        bounds = [self._truncated[name]] if name in self._truncated else []
        axis = next((rows["axis"] for rows in self._case["rows"] if name in rows["names"]), None)
        return judge_values(
            name, known, actual, [rounded], bounds, rounds=bool(self._truncated), row_axis=axis
        )


def _relative_error(known: np.ndarray, actual: np.ndarray) -> float:
    """0 for integers, and where the known values have no size."""
    if known.dtype.kind != "f":
        return 0.0
    known, actual = (np.ravel(array).astype(np.float64) for array in finite_pair(known, actual))
    return float(np.linalg.norm(actual - known) / (np.linalg.norm(known) or math.inf))
