"""One sample's outputs beside the reference's, with picked rows put in the same order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from helpers.measure.differences import find_problem
from helpers.measure.parity import Parity, compare_arrays
from helpers.workflow.comparison.audio import is_audio
from helpers.workflow.comparison.faithfulness import Faithfulness, judge_rows, judge_values
from helpers.workflow.comparison.outputs import OutputTraits
from helpers.workflow.comparison.row_sets import find_row_sets
from helpers.workflow.comparison.rows import Pairing, RowSet, is_count, pair_rows
from helpers.workflow.preparation.input_arrays import Arrays

_AUDIO_LENGTH = 0.05


class Alignment:
    def __init__(
        self, traits: OutputTraits, row_sets: Sequence[RowSet], expected: Arrays, actual: Arrays
    ) -> None:
        self.expected, self.actual, self.traits = expected, actual, traits
        self.pairings: dict[RowSet, Pairing] = {
            rows: pair_rows(rows, expected, actual) for rows in row_sets if rows.fits(expected, actual)
        }
        self.aligned = {**actual, **{n: x for p in self.pairings.values() for n, x in p.outputs.items()}}
        self.problems = {name: problem for name in expected if (problem := self._problem(name))}

    def parity(self, name: str) -> Parity:
        if name in self.problems:
            return Parity(name, math.inf, False, self.problems[name])
        ours, theirs = self.expected[name], self.aligned[name]
        if ours.shape == theirs.shape:
            return compare_arrays(name, ours, theirs, math.inf)
        shorter, longer = sorted([ours.shape[-1], theirs.shape[-1]])
        common = compare_arrays(name, ours[..., :shorter], theirs[..., :shorter], math.inf)
        return replace(common, error=max(common.error, 1 - shorter / longer))

    def is_comparable(self, name: str) -> bool:
        """Value by value."""
        return name not in self.problems and not self.has_other_length(name)

    def has_other_length(self, name: str) -> bool:
        """A speech model rounds each phoneme's duration, and a near tie there changes the length of all."""
        ours, theirs = self.expected[name], self.aligned.get(name)
        if theirs is None or ours.shape == theirs.shape or ours.shape[:-1] != theirs.shape[:-1]:
            return False
        return is_audio(ours) and is_audio(theirs) and abs(theirs.size / ours.size - 1) <= _AUDIO_LENGTH

    def faithfulness(
        self, draws: Sequence["Alignment"], worst_case: "Alignment | None"
    ) -> Iterator[Faithfulness]:
        """`draws` show what rounding usually does, and `worst_case` the most that it can."""
        bounds = [worst_case] if worst_case else []
        for rows, pairing in self.pairings.items():
            label = ", ".join(rows.names)
            usual = [draw.pairings[rows] for draw in (*draws, *bounds) if rows in draw.pairings]
            yield judge_rows(label, pairing.rows, pairing.unpaired, [each.unpaired for each in usual])
            if pairing.moved and usual:
                answer = judge_rows(label, pairing.rows, pairing.moved, [each.moved for each in usual])
                yield replace(answer, finding=f"{pairing.moved} of {pairing.rows} rows are out of place")
        for name, expected in self.expected.items():
            usable, bound = (
                [d.aligned[name] for d in each if d.is_comparable(name)] for each in (draws, bounds)
            )
            if not self.is_comparable(name):
                foreseen = len(usable + bound) < len(draws) + len(bounds) or not draws
                yield Faithfulness(
                    name, None if foreseen else math.inf, self.problems.get(name, "another length")
                )
            elif not usable:
                yield Faithfulness(name, None)
            elif self.pairings and name in self.traits.picked and is_count(name, expected):
                off = [
                    int(np.abs(x.astype(int) - expected).sum()) for x in (self.aligned[name], *usable, *bound)
                ]
                yield judge_rows(name, int(expected.sum()), off[0], off[1:])
            else:
                axis = next((rows.axis for rows in self.pairings if name in rows.names), None)
                actual, rounds = self.aligned[name], self.traits.has_floats
                yield judge_values(name, expected, actual, usable, bound, rounds=rounds, row_axis=axis)

    def _problem(self, name: str) -> str:
        if name not in self.aligned:
            return "missing"
        if any(pairing.out_of_order and name in rows.names for rows, pairing in self.pairings.items()):
            return "its rows are not sorted as the reference's are"
        return "" if self.has_other_length(name) else find_problem(self.expected[name], self.aligned[name])


def align(traits: OutputTraits, expected: Sequence[Arrays], actual: Sequence[Arrays]) -> list[Alignment]:
    row_sets = find_row_sets(traits, expected)
    return [Alignment(traits, row_sets, *pair) for pair in zip(expected, actual, strict=True)]
