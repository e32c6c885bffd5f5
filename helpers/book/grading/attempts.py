"""Running a learner's function on a case, and saying where it went wrong if it gave no result."""

import copy
import dis
import functools
import inspect
import linecache
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import NoneType, TracebackType
from typing import Any

from helpers.book.exercises.exercise import Answer, Case, Exercise
from helpers.book.grading.values import describe, plain, same, shorten
from helpers.errors import LabError

_NOTHING = object()


@dataclass(frozen=True)
class Failure:
    """Stands for the result of a case that has none. Two are equal if they have one cause."""

    cause: str
    sentence: str = field(compare=False)
    detail: str = field(default="", compare=False)
    """The learner's line and the error's own words, to be shown as they are."""
    is_stub: bool = field(default=False, compare=False)


class Attempt:
    """One try of one answer. A trial calls it in the answer's place, so that it sees what comes back."""

    def __init__(self, exercise: Exercise, answer: Answer) -> None:
        self._exercise, self._answer = exercise, answer
        self._returned: Any = _NOTHING
        self._raised: BaseException | None = None

    def __call__(self, *arguments: Any) -> Any:
        try:
            self._returned = self._answer(*arguments)
        except (Exception, SystemExit) as error:
            self._raised = error
            raise
        return self._returned

    def result(self, case: Case) -> Any:
        """What the trial saw, as plain values, or else a `Failure`."""
        self._returned, self._raised = _NOTHING, None
        try:
            seen = plain(self._exercise.trial(self, *copy.deepcopy(case.arguments)))
        except (Exception, SystemExit) as error:
            if self._raised is not None or self._learners_lines(error):
                return self._error_in_the_answer(self._raised or error)
            if self._returned is _NOTHING:
                raise  # The answer never ran, so the fault is the machine's or ours.
            # Such as ONNX Runtime's objection to a graph that the answer made.
            return self._unusable(str(error) if isinstance(error, LabError) else "")
        is_wrong = case.expected is not ... and not same(seen, plain(case.expected), self._exercise.tolerance)
        return self._unusable() if is_wrong and self._forgot_to_return() else seen

    def _forgot_to_return(self) -> bool:
        wanted = inspect.signature(self._exercise.solution).return_annotation
        return self._returned is None and wanted is not None and NoneType not in typing.get_args(wanted)

    def _unusable(self, reason: str = "") -> Failure:
        wanted = f"It should return {self._exercise.returns}."
        if self._forgot_to_return():
            return Failure("None", f"Your function returned None: is a `return` missing? {wanted}")
        if reason:
            return Failure(reason, "The check could not use what your function made.", shorten(reason))
        return Failure("unusable", f"Your function returned {describe(self._returned)}. {wanted}")

    def _error_in_the_answer(self, error: BaseException) -> Failure:
        # A library's message may run to pages. Its first paragraph says what happened.
        message = shorten(str(error).strip().partition("\n\n")[0])
        summary = f"{type(error).__name__}: {message}".removesuffix(": ")
        lines = self._learners_lines(error)
        if not lines:
            return Failure(summary, "The check could not call your function.", summary)
        last = lines[-1]
        code = last.tb_frame.f_code
        function = code.co_qualname.partition(".<")[0]  # For a comprehension, the function around it.
        source = linecache.getline(code.co_filename, last.tb_lineno).strip()
        # PyTorch raises NotImplementedError too, for an operator that lacks a type.
        by_hand = last.tb_next is None and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        return Failure(
            summary,
            f"Your code raised an error in `{function}`, on line {last.tb_lineno}:",
            f"    {source}\n{summary}" if source else summary,
            is_stub=by_hand and isinstance(error, NotImplementedError),
        )

    def _learners_lines(self, error: BaseException) -> list[TracebackType]:
        """The steps of the traceback that lie in the notebook, or in the module that holds the answer."""
        function = self._answer.func if isinstance(self._answer, functools.partial) else self._answer
        home = getattr(inspect.unwrap(function), "__globals__", None)
        trial = self._exercise.trial.__code__
        steps = (step for step in _steps(error.__traceback__) if step.tb_frame.f_code is not trial)
        return [
            step
            for step in steps
            if step.tb_frame.f_globals is home or step.tb_frame.f_globals.get("__name__") == "__main__"
        ]


def _steps(step: TracebackType | None) -> Iterator[TracebackType]:
    while step is not None:
        yield step
        step = step.tb_next
