"""Whether an answer passes: on the fixed cases, and on fresh ones that nobody has seen."""

import inspect
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Literal, NamedTuple

from helpers.book.exercises.exercise import Answer, Case, Exercise, Facts
from helpers.book.grading.attempts import Attempt, Failure
from helpers.book.grading.values import plain, same, show

Status = Literal["passed", "not yet", "not attempted"]


class Row(NamedTuple):
    mark: str
    case: str
    yours: str
    expected: str


@dataclass(frozen=True)
class Grade:
    status: Status
    rows: tuple[Row, ...] = ()
    hint: str = ""
    failure: Failure | None = None
    """Why the last row has no result."""


def grade(exercise: Exercise, answer: Answer, random: Random | None = None) -> Grade:
    """`random` is for tests. Left out, it is seeded by the system, whatever seeds the lesson has set."""
    attempt = Attempt(exercise, answer)
    results = list(_until_a_failure(attempt, exercise.cases))
    failure = results[-1] if isinstance(results[-1], Failure) else None
    if failure and failure.is_stub and len(results) == 1:
        return Grade("not attempted", hint="Replace `raise NotImplementedError` and run the cell again.")
    tried = zip(exercise.cases, results, strict=False)
    rows = [row for case, result in tried for row in _rows(exercise, case, result)]
    with _silence():
        if not failure:
            fresh_rows, failure = _try_fresh_cases(exercise, attempt, random or Random())
            rows += fresh_rows
        if all(row.mark == "✓" for row in rows):
            return Grade("passed", tuple(rows))
        return Grade("not yet", tuple(rows), f"Hint: {_hint(exercise, results)}", failure)


def _with_expected(exercise: Exercise, case: Case) -> Case:
    if case.expected is not ...:
        return case
    result = Attempt(exercise, exercise.solution).result(case)
    assert not isinstance(result, Failure), f"The solution of {exercise.name} fails on {case}: {result}"
    return replace(case, expected=result)


def _is_right(exercise: Exercise, case: Case, result: Any) -> bool:
    return same(result, plain(case.expected), exercise.tolerance)


def _until_a_failure(attempt: Attempt, cases: Sequence[Case]) -> Iterator[Any]:
    for case in cases:
        yield (result := attempt.result(case))
        if isinstance(result, Failure):
            return


def _try_fresh_cases(
    exercise: Exercise, attempt: Attempt, random: Random
) -> tuple[list[Row], Failure | None]:
    """Rows for the failing case that is shortest to read, or else one row that is the same at every try."""
    cases = [_with_expected(exercise, case) for case in exercise.fresh_cases(random)]
    tried = [(case, attempt.result(case)) for case in cases]
    wrong = [(case, result) for case, result in tried if not _is_right(exercise, case, result)]
    if not wrong:
        count = f"{len(cases)} new cases" if len(cases) > 1 else "a new case"
        return [Row("✓", f"{count}, generated for this try", "right", "right")], None
    case, result = min(wrong, key=lambda pair: len(_label(exercise, pair[0]) + show(pair[0].expected)))
    case = replace(case, label=f"the smallest new case that fails: {_label(exercise, case)}")
    rows = [row for row in _rows(exercise, case, result) if row.mark == "✗"]
    return rows, result if isinstance(result, Failure) else None


def _hint(exercise: Exercise, results: list[Any]) -> str:
    for mistake, hint in exercise.mistakes.items():
        theirs = _until_a_failure(Attempt(exercise, mistake), exercise.cases)
        if all(same(a, b, exercise.tolerance) for a, b in zip(results, theirs, strict=False)):
            return hint
    return exercise.hint


def _rows(exercise: Exercise, case: Case, result: Any) -> list[Row]:
    label, expected = _label(exercise, case), plain(case.expected)
    if isinstance(result, Failure):
        return [Row("✗", label, "see below", "" if isinstance(expected, Facts) else show(expected))]
    compared = [(label, result, expected)]
    if isinstance(expected, Facts):
        compared = [(f"{label}: {fact}", result.get(fact), wanted) for fact, wanted in expected.items()]
    return [
        Row("✓" if same(got, wanted, exercise.tolerance) else "✗", text, show(got), show(wanted))
        for text, got, wanted in compared
    ]


def _label(exercise: Exercise, case: Case) -> str:
    if case.label:
        return case.label
    names = inspect.signature(exercise.solution).parameters
    return ", ".join(f"{name}={show(value)}" for name, value in zip(names, case.arguments, strict=True))


@contextmanager
def _silence() -> Iterator[None]:
    """A learner's `print` helps on the fixed cases. Sixty more would bury the verdict."""
    sink = io.StringIO()
    with redirect_stdout(sink), redirect_stderr(sink), warnings.catch_warnings(action="ignore"):
        yield
