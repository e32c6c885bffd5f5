"""Judging any backend's outputs, with the precision emulated on the CPU as often as that takes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import onnx

from helpers.errors import InputError, LabError
from helpers.graphs.precision.bfloat16 import element_types
from helpers.sessions.emulation import ROUNDING_ONCE, TRUNCATING, EmulatedRunner
from helpers.workflow.comparison.accuracy import MAX_LOSSES, RELATIVE_ERROR
from helpers.workflow.comparison.alignment import Alignment
from helpers.workflow.comparison.faithfulness import MARGIN, Faithfulness
from helpers.workflow.comparison.reference import Reference, run_reference
from helpers.workflow.comparison.row_sets import find_row_sets
from helpers.workflow.comparison.verdict import Criteria, Verdict, judge_accuracy, mark_outputs
from helpers.workflow.isolation import Worker
from helpers.workflow.preparation.input_arrays import Arrays, run_on
from helpers.workflow.preparation.prepared_model import Prepared, Recipe, converted, prepare

_RELATIVE_ERRORS = {"fp32": 0.1, "fp16": 0.02, "bf16": 0.1, "int8": 0.1}
"""What is good enough for plain values. TF32 is no choice of the user's, so only a gross loss fails it."""
_DRAWS = ((0,), (1, 2, TRUNCATING), (3, 4, 5, 6, 7, ROUNDING_ONCE))
"""More emulations only widen what passes, so each batch of them runs only if those before fall short."""
GROSS_ERROR = 0.05
"""With no emulation to go by: more than TF32 or FP16 can be taken to explain."""


class Judge:
    """Making one runs the reference in the worker, and raises `LabError` if it cannot run."""

    def __init__(
        self, prepared: Prepared, worker: Worker, criteria: Criteria | None = None, *, timed: bool = False
    ) -> None:
        request, self._worker, self.criteria = prepared.request, worker, criteria or Criteria()
        self.reference: Reference = worker.call(
            run_reference,
            request.path.absolute(),
            request.samples,
            request.real_samples,
            request.by_value,
            timed=timed,
        )
        self.samples = self.reference.samples
        if self.reference.found and request.precision == "fp16":  # They may overflow other nodes.
            prepared = prepare(replace(request, probes=self.samples[-self.reference.found :]), worker)
        self.prepared = prepared
        self.recipe = (
            replace(prepared.recipe, fixed_noise=True) if self.reference.has_noise else prepared.recipe
        )
        """The model whose outputs `judge` expects."""
        self._max_losses = MAX_LOSSES | {
            RELATIVE_ERROR: relative_error_limit(request.model, request.precision)
        }
        self._row_sets = find_row_sets(self.reference.traits, self.reference.outputs)
        self._draws: list[dict[int, Alignment]] = [{} for _ in self.samples]
        self.obstacle = ""
        """Why the precision could not be emulated."""

    def judge(self, outputs: Sequence[Arrays]) -> Verdict:
        """`outputs` are a backend's for each of `samples`."""
        runs = self._align(outputs)
        verdict = self._accuracy(runs)
        if self.criteria.tolerance is not None:
            return verdict
        worst: dict[str, Faithfulness] = {}
        for number, run in enumerate(runs):
            answers = self._faithfulness(number, run)
            for answer in answers:
                worst[answer.output] = max(worst.get(answer.output, answer), answer, key=_severity)
            if not all(answer.passed for answer in answers):  # Each further failure would cost every draw.
                verdict.worst_sample = number
                break
        self._worker.call(_release_emulator)
        verdict.faithfulness = list(worst.values())
        return mark_outputs(verdict)

    def good_enough(self, outputs: Sequence[Arrays]) -> Verdict:
        """The second question alone, which runs nothing."""
        return self._accuracy(self._align(outputs))

    def forecast(self) -> Verdict | None:
        """Whether this precision will be good enough on a GPU. None if there is an `obstacle`."""
        for number in range(len(self.samples)):
            self._emulate(number, [0])
        self._worker.call(_release_emulator)
        return None if self.obstacle else self._accuracy([draws[0] for draws in self._draws])

    def _align(self, outputs: Sequence[Arrays]) -> list[Alignment]:
        return [self._beside(*pair) for pair in zip(self.reference.outputs, outputs, strict=True)]

    def _beside(self, expected: Arrays, actual: Arrays) -> Alignment:
        return Alignment(self.reference.traits, self._row_sets, expected, actual)

    def _accuracy(self, runs: Sequence[Alignment]) -> Verdict:
        # A metric may hold labels for the user's rows.
        real = range(self.reference.real if self.criteria.metric else 0)
        typical = real or self.reference.typical
        on_noise = not self.reference.real
        return judge_accuracy(self.samples, runs, typical, self.criteria, self._max_losses, on_noise=on_noise)

    def _faithfulness(self, number: int, run: Alignment) -> list[Faithfulness]:
        draws = self._draws[number]
        for wanted in _DRAWS:
            self._emulate(number, wanted)
            usual = [result for draw, result in draws.items() if draw != TRUNCATING]
            answers = list(run.faithfulness(usual, draws.get(TRUNCATING)))
            if self.obstacle or all(answer.passed for answer in answers):
                break
        if not draws and self.recipe.precision in ("fp32", "fp16"):
            answers += [
                Faithfulness(name, MARGIN * error / GROSS_ERROR, f"an error of {error:.2g}")
                for name in filter(run.is_comparable, run.expected)
                if (error := run.parity(name).error) > GROSS_ERROR
            ]
        return answers

    def _emulate(self, number: int, wanted: Sequence[int]) -> None:
        if self.obstacle or not (draws := [draw for draw in wanted if draw not in self._draws[number]]):
            return
        try:
            results = self._worker.call(emulate, self.recipe, self.samples[number], draws)
        except InputError:
            raise
        except LabError as error:
            self.obstacle = str(error)
            return
        for draw, result in zip(draws, results, strict=True):
            self._draws[number][draw] = self._beside(self.reference.outputs[number], result)


def relative_error_limit(model: onnx.ModelProto, precision: str) -> float:
    """A graph that comes in FP16 is held to what one that is converted here is."""
    is_half = precision == "fp32" and onnx.TensorProto.FLOAT16 in element_types(model)
    return _RELATIVE_ERRORS["fp16" if is_half else precision]


def emulate(recipe: Recipe, sample: Arrays, draws: Sequence[int]) -> list[Arrays]:
    runner, results = _emulator(recipe), []
    for draw in draws:
        runner.draw = draw
        results += run_on(runner, [sample])
    return results


@lru_cache(maxsize=1)
def _emulator(recipe: Recipe) -> EmulatedRunner:
    return EmulatedRunner(converted(recipe))


def _release_emulator() -> None:
    _emulator.cache_clear()


def _severity(answer: Faithfulness) -> float:
    return -1.0 if answer.ratio is None else answer.ratio
