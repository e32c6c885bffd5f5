"""One run's outputs against the reference's: the two questions, and their answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from helpers.errors import InputError
from helpers.measure.parity import Parity
from helpers.workflow.comparison.accuracy import (
    RELATIVE_ERROR,
    Accuracy,
    Sample,
    score_outputs,
)
from helpers.workflow.comparison.alignment import Alignment
from helpers.workflow.comparison.faithfulness import Faithfulness
from helpers.workflow.comparison.metric import Function, Metric
from helpers.workflow.preparation.input_arrays import Arrays

_METRIC_LOSS = 0.01


@dataclass(frozen=True)
class Criteria:
    """What good enough means. By default, each output's own measure decides."""

    tolerance: float | None = None
    """If given, it alone decides: the largest error that passes, on each channel's own scale."""
    metric: Metric | None = None
    max_loss: float | None = None

    def __post_init__(self) -> None:
        check_limit("tolerance", self.tolerance)
        check_limit("largest loss", self.max_loss)
        if self.tolerance is not None and (self.metric or self.max_loss is not None):
            raise InputError("A tolerance decides by itself. Give it, or a metric and its largest loss.")

    @property
    def flags(self) -> dict[str, list[str]]:
        """As a command line gives them."""
        source = self.metric and self.metric.source
        values = {"--tolerance": self.tolerance, "--metric": source, "--max-loss": self.max_loss}
        return {flag: [str(value)] for flag, value in values.items() if value is not None}


def check_limit(name: str, limit: float | None) -> None:
    if limit is not None and not 0 <= limit < math.inf:
        raise InputError(f"The {name} is a number from 0 up, such as 0.01, not {limit}.")


def read_criteria(tolerance: float | None, metric: Function | str | None, max_loss: float | None) -> Criteria:
    return Criteria(tolerance, None if metric is None else Metric(metric), max_loss)


@dataclass
class Verdict:
    parity: list[Parity] = field(default_factory=list)
    """Each output's worst error over the samples. It has `passed` if no answer below is against it."""
    faithfulness: list[Faithfulness] = field(default_factory=list)
    accuracy: list[Accuracy] = field(default_factory=list)
    worst_sample: int = 0

    @property
    def faithful(self) -> bool:
        return all(entry.passed for entry in self.faithfulness)

    @property
    def good_enough(self) -> bool:
        return all(entry.passed for entry in self.accuracy) and not any(p.problem for p in self.parity)

    @property
    def passed(self) -> bool:
        return self.faithful and self.good_enough

    @property
    def loss(self) -> float:
        """The worst loss, as a multiple of the largest that is allowed."""
        if any(parity.problem for parity in self.parity):
            return math.inf
        return max((entry.loss / max(entry.max_loss, 1e-12) for entry in self.accuracy), default=0.0)


def judge_accuracy(
    inputs: Sequence[Arrays],
    runs: Sequence[Alignment],
    typical: Sequence[int],
    criteria: Criteria,
    max_losses: Mapping[str, float],
    *,
    on_noise: bool = False,
) -> Verdict:
    """Is it good enough on the `typical` samples? `max_losses` has the default for each measure.

    `on_noise` says that none of the inputs is real data.
    """
    table = [[run.parity(name) for name in run.expected] for run in runs]
    verdict = Verdict([max(column, key=lambda parity: parity.error) for column in zip(*table, strict=True)])
    verdict.worst_sample = int(np.argmax([max(parity.error for parity in row) for row in table]))
    if any(parity.problem for parity in verdict.parity):
        return verdict

    def add(output: str, measure: str, value: float, loss: float, default: float) -> None:
        limit = default if criteria.max_loss is None else criteria.max_loss
        verdict.accuracy.append(Accuracy(output, measure, value, loss, limit, bool(loss <= limit + 1e-12)))

    samples = [Sample(runs[i].expected, runs[i].actual, runs[i].aligned, runs[i].pairings) for i in typical]
    row_sets = [rows for rows in runs[0].pairings if all(rows in run.pairings for run in runs)]
    if criteria.tolerance is not None:
        for parity in verdict.parity:
            add(parity.output, "error", parity.error, parity.error, criteria.tolerance)
        for rows in row_sets:
            pairings = (run.pairings[rows] for run in runs)
            share = max((each.unpaired + each.moved) / max(each.rows, 1) for each in pairings)
            add(", ".join(rows.names), "matched rows", 1 - share, share, criteria.tolerance)
    elif metric := criteria.metric:
        expected, actual, *_ = zip(*samples, strict=True)
        value, loss = metric.value_and_loss([inputs[i] for i in typical], expected, actual)
        add("", metric.name, value, loss, _METRIC_LOSS)
    else:
        for output, measure, value in score_outputs(runs[0].traits, row_sets, samples, on_noise):
            add(
                output, measure, value, value if measure == RELATIVE_ERROR else 1 - value, max_losses[measure]
            )
    return mark_outputs(verdict)


def mark_outputs(verdict: Verdict) -> Verdict:
    """Fail each output that an answer is against. One about several outputs, or all, counts for each."""
    against = [entry.output for entry in verdict.faithfulness if not entry.passed]
    against += [entry.output for entry in verdict.accuracy if not entry.passed]

    def is_clear(name: str) -> bool:
        return not any(not label or name == label or name in label.split(", ") for label in against)

    verdict.parity = [replace(p, passed=p.passed and is_clear(p.output)) for p in verdict.parity]
    return verdict
