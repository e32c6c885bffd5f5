"""Each exercise, as it stands in its lesson: the stub, the solution, wrong answers and a replay."""

import ast
import builtins
import copy
import inspect
import itertools
import re
import symtable
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch

from helpers.base.display import prose
from helpers.book.exercises import exercises_of
from helpers.book.grading.values import plain
from helpers.book.grading.verdict import grade
from helpers.book.lessons import lesson_paths


def global_names(scope):
    names = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
    return names.union(*map(global_names, scope.get_children()))


@pytest.mark.parametrize("number", [path.name[:2] for path in lesson_paths()])
def test_a_lesson_asks_all_its_exercises_and_at_least_two(number, lesson_code):
    asked = re.findall(r'^check\("([^"]+)"', lesson_code(number), flags=re.MULTILINE)
    assert sorted(asked) == sorted(exercise.name for exercise in exercises_of(number))
    assert len(asked) >= 2


def test_the_stub_is_not_attempted(exercise, lesson_so_far):
    stub = [node for node in ast.parse(lesson_so_far[-1]).body if isinstance(node, ast.FunctionDef)][-1]
    namespace = dict(exercise.solution.__globals__)
    exec(ast.unparse(stub), namespace)
    assert stub.name == exercise.solution.__name__
    result = grade(exercise, namespace[stub.name])
    assert (result.status, result.rows) == ("not attempted", ())


def test_the_solution_passes_when_pasted_into_the_lesson(exercise, lesson_so_far):
    lesson = symtable.symtable("\n".join(lesson_so_far), "lesson", "exec")
    defined = {s.get_name() for s in lesson.get_symbols() if s.is_assigned() or s.is_imported()}
    used = global_names(symtable.symtable(inspect.getsource(exercise.solution), "solution", "exec"))
    assert used - defined - set(dir(builtins)) == set()
    torch_state, numpy_state = torch.get_rng_state(), plain(np.random.get_state())
    assert grade(exercise, exercise.solution).status == "passed"
    # A later cell's random numbers must not depend on the cases that were drawn.
    assert torch.get_rng_state().equal(torch_state) and plain(np.random.get_state()) == numpy_state


def test_each_wrong_answer_fails_with_its_own_hint(exercise):
    assert exercise.mistakes
    assert all(case.expected is not ... for case in exercise.cases)
    for mistake, hint in exercise.mistakes.items():
        result = grade(replace(exercise, fresh_count=0), mistake)
        assert (result.status, result.hint) == ("not yet", f"Hint: {hint}")


def test_no_message_shows_a_backtick(exercise):
    sentences = [exercise.hint, exercise.returns, *exercise.mistakes.values()]
    labels = [case.label for case in (*exercise.cases, *exercise.fresh_cases(Random(0)))]
    assert not [text for text in (*map(prose, sentences), *labels) if "`" in text]


@pytest.mark.slow
def test_an_answer_that_replays_an_earlier_try_fails(exercise):
    outcomes = []

    def recording(*arguments):
        try:
            outcomes.append(exercise.solution(*arguments))
        except Exception as error:
            outcomes.append(error)
            raise
        return outcomes[-1]

    assert grade(replace(exercise, fresh_count=0), recording).status == "passed"
    fixed_calls = len(outcomes)
    outcomes.clear()
    assert grade(exercise, recording).status == "passed"

    def replaying(honest_calls):
        calls = itertools.count()

        def answer(*arguments):
            if (call := next(calls)) < honest_calls:
                return exercise.solution(*arguments)
            if isinstance(outcome := outcomes[call % len(outcomes)], Exception):
                raise outcome
            return outcome

        return answer

    # The second is right on every fixed case, its side effects included, so only a fresh one can catch it.
    for honest_calls in (0, fixed_calls):
        result = grade(replace(exercise, mistakes={}), replaying(honest_calls))
        assert result.status == "not yet"
    assert all(row.case.startswith("the smallest new case") for row in result.rows if row.mark == "✗")


def test_two_tries_share_few_fresh_cases(exercise):
    def drawn(seed):
        return [repr(plain(case.arguments)) for case in exercise.fresh_cases(Random(seed))]

    first, second = drawn(1), drawn(2)
    assert first and sum(a == b for a, b in zip(first, second, strict=True)) <= len(first) / 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "result", [None, "text", 7.5, [[], 1], {"key": Ellipsis}, np.zeros((2, 0))], ids=repr
)
def test_a_result_of_the_wrong_type_is_told_in_the_learners_terms(exercise, result):
    graded = grade(replace(exercise, mistakes={}, fresh_count=0), lambda *arguments: copy.copy(result))
    assert graded.status == "not yet"
    if graded.failure:
        assert graded.failure.sentence.startswith("Your function returned") and not graded.failure.detail
