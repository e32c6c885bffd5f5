import functools
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from helpers.book import check
from helpers.book.exercises.exercise import Case, Exercise
from helpers.book.grading import feedback
from helpers.book.grading.feedback import WrongAnswerError
from helpers.book.grading.verdict import grade
from helpers.book.records.journal import Graded, read_events
from helpers.errors import InputError


def halve(values) -> list:
    return [value / 2 for value in values]


def floor_halve(values):
    return [value // 2 for value in values]


def stub(values):
    raise NotImplementedError


EXERCISE = Exercise(
    name="00-halve",
    solution=halve,
    returns="a list",
    cases=[Case(([2, 4],), [1.0, 2.0], "even"), Case(([1, 3],), [0.5, 1.5]), Case(([5],), [2.5])],
    fresh_case=lambda random, size: Case(([random.randint(-99, 99) for _ in range(size)],)),
    mistakes={floor_halve: "Use `/`."},
    hint="Divide.",
)


@pytest.fixture
def shown(monkeypatch):
    """The panels that `check` displays."""
    panels = []
    monkeypatch.setattr(feedback, "find_exercise", lambda name: EXERCISE)
    monkeypatch.setattr(feedback, "display", panels.append)
    return panels


@pytest.fixture
def learner(monkeypatch):
    monkeypatch.setattr(feedback, "learner_is_present", lambda: True)


class EqualToAnything:
    def __eq__(self, other):
        return True


def empties_its_argument(values):
    return [values.pop(0) / 2 for _ in range(len(values))]


@pytest.mark.parametrize(
    ("answer", "status", "hint"),
    [
        (lambda values: np.array(values) * 0.500001, "passed", ""),
        (lambda values: torch.tensor(values, dtype=float, requires_grad=True) / 2, "passed", ""),
        (lambda values: tuple(halve(values)), "passed", ""),
        (empties_its_argument, "passed", ""),
        (lambda values: [value >> 1 for value in values], "not yet", "Hint: Use `/`."),
        (lambda values: [0.5], "not yet", "Hint: Divide."),
        (lambda values: [float("nan")] * len(values), "not yet", "Hint: Divide."),
        (lambda values: [10**400] * len(values), "not yet", "Hint: Divide."),
        (lambda values: EqualToAnything(), "not yet", "Hint: Divide."),
        (lambda values: np.ndarray, "not yet", "Hint: Divide."),
        (lambda values: None, "not yet", "Hint: Divide."),
    ],
)
def test_an_answer_is_judged_by_its_values(answer, status, hint):
    result = grade(EXERCISE, answer)
    assert (result.status, result.hint) == (status, hint)


def test_the_smallest_fresh_case_that_fails_is_shown_by_its_arguments():
    tried = []

    def drops_the_sign(values):
        tried.append(values)
        return halve(map(abs, values))

    *fixed, fresh = grade(EXERCISE, drops_the_sign, random.Random(0)).rows
    assert [(row.mark, row.case) for row in fixed] == [
        ("✓", "even"),
        ("✓", "values=[1, 3]"),
        ("✓", "values=[5]"),
    ]
    assert any(len(values) == 4 and min(values) < 0 for values in tried)
    assert fresh in [
        ("✗", f"the smallest new case that fails: values=[{n}]", f"[{-n / 2:g}]", f"[{n / 2:g}]")
        for n in range(-99, 0)
    ]


def test_fresh_cases_are_new_whatever_seeds_the_lesson_sets():
    def arguments_of_a_try():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        seen = []
        grade(EXERCISE, lambda values: seen.append(values) or halve(values))
        return seen

    assert arguments_of_a_try() != arguments_of_a_try()


def test_a_pass_and_a_stub_look_the_same_at_every_try(shown):
    for answer in (halve, halve, stub, stub):
        check("00-halve", answer)
    assert shown[0] == shown[1] and shown[2] == shown[3]


def test_a_print_shows_for_the_fixed_cases_only(capsys):
    grade(EXERCISE, lambda values: print(values) or halve(values))
    assert capsys.readouterr().out == "[2, 4]\n[1, 3]\n[5]\n"


def test_an_error_in_a_cell_shows_the_learners_line_once(shown, learner):
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
    shell.user_ns["check"] = check
    cells = [
        "import numpy as np\ndef helper(values):\n    return np.stack([values, '<b>'])",
        "def halve(values):\n    return helper(values)\ncheck('00-halve', halve)",
    ]
    try:
        assert all(shell.run_cell(cell).success for cell in cells)
    finally:
        shell.restore_sys_module_state()
    (panel,) = shown
    assert (
        "in `helper`, on line 3:\n    return np.stack([values, '<b>'])\nValueError: all input" in panel.text
    )
    assert panel.text.count("ValueError") == panel.html.count("ValueError") == 1
    assert "&lt;b&gt;" in panel.html


def divides_by_zero(values, unused=None):
    return [value / 0 for value in values]


def fails_late(values):
    yield values[9]


def fails_on_a_fresh_case(values):
    assert len(values) < 3
    return halve(values)


def asks_pytorch_for_too_much(values):
    return torch.tensor(values).float() & 1


def leaves(values):
    raise SystemExit


@pytest.mark.parametrize(
    ("answer", "line", "error"),
    [
        (torch.no_grad()(divides_by_zero), "return [value / 0 for value in values]", "ZeroDivisionError"),
        (functools.partial(divides_by_zero, unused=1), "return [value / 0 for value", "ZeroDivisionError"),
        (fails_late, "yield values[9]", "IndexError"),
        (fails_on_a_fresh_case, "assert len(values) < 3", "AssertionError"),
        (asks_pytorch_for_too_much, "return torch.tensor(values).float() & 1", "NotImplementedError"),
        (leaves, "raise SystemExit", "SystemExit"),
    ],
)
def test_an_error_is_located_however_it_comes(answer, line, error):
    result = grade(replace(EXERCISE, trial=lambda answer, values: list(answer(values))), answer)
    assert result.status == "not yet"
    assert result.failure.detail.startswith(f"    {line}") and f"\n{error}" in result.failure.detail
    assert "<" not in result.failure.sentence
    assert [row.yours for row in result.rows].count("see below") == 1


@pytest.mark.parametrize(
    ("answer", "sentence"),
    [
        (lambda values: None, "Your function returned None: is a `return` missing? It should return a list."),
        (lambda values: 3, "Your function returned a value of type `int`, 3. It should return a list."),
        (lambda: [], "The check could not call your function."),
        ([1.0, 2.0], "The check could not call your function."),
    ],
)
def test_a_result_that_breaks_the_trial_is_not_shown_as_the_graders_error(answer, sentence):
    result = grade(replace(EXERCISE, trial=lambda answer, values: list(answer(values))), answer)
    assert (result.status, result.failure.sentence) == ("not yet", sentence)


def test_a_trial_that_breaks_before_the_answer_runs_is_not_the_learners_fault():
    with pytest.raises(ZeroDivisionError):
        grade(replace(EXERCISE, trial=lambda answer, values: 1 / 0), halve)


def test_an_interrupt_stops_the_check():
    def interrupted(values):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        grade(EXERCISE, interrupted)


def test_the_solution_is_offered_only_after_an_attempt(shown, learner):
    for answer in (stub, floor_halve, halve):
        check("00-halve", answer)
    assert ["value / 2" in panel.html for panel in shown] == [False, True, True]
    assert "Use <code>/</code>." in shown[1].html


def test_a_wrong_answer_raises_where_nothing_else_would_fail_the_lesson(shown):
    check("00-halve", stub)
    check("00-halve", halve)
    with pytest.raises(WrongAnswerError):
        check("00-halve", floor_halve)


def test_a_recorded_run_goes_on_after_a_wrong_answer_and_every_grade_is_saved(shown, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTLAB_RUN_JOURNAL", str(tmp_path))
    for answer in (stub, floor_halve, halve):
        check("00-halve", answer)
    saved = [event.status for event in read_events(tmp_path, Graded)]
    assert saved == ["not attempted", "not yet", "passed"]


def test_an_unknown_exercise_is_refused():
    with pytest.raises(InputError, match="no exercise"):
        check("99-nothing", halve)
