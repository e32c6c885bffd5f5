"""What an exercise is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from helpers.errors import LabError

Answer = Callable[..., Any]
LARGEST_SIZE = 4


class Facts(dict[str, Any]):
    """Several things that a trial saw in one case. Each gets a row of its own."""


class UnusableResultError(LabError):
    """A trial cannot go on with what the answer returned. A message, if any, is for the learner."""


@dataclass(frozen=True)
class Case:
    arguments: tuple[Any, ...]
    """What the trial gets after the answer. It gets a copy, which the answer may change."""
    expected: Any = ...
    """What the trial must return. A fresh case may leave that to the solution."""
    label: str = ""
    """The case in a learner's words. Without one, the arguments are shown by name."""


def _call(answer: Answer, *arguments: Any) -> Any:
    return answer(*arguments)


@dataclass(frozen=True, kw_only=True)
class Exercise:
    """A learner's function passes if `trial` gets the expected result from it in every case."""

    name: str
    """The lesson's number and a few words, such as `02-softmax`."""
    solution: Answer
    """Shown to the learner, so it may use only names that the lesson has defined."""
    returns: str
    """Ends the sentence "It should return", for an answer whose result is of no use."""
    cases: Sequence[Case]
    """The same at every try, with results that are known without `solution`."""
    fresh_case: Callable[[Random, int], Case]
    """Makes up a case of a size from 1 to `LARGEST_SIZE`, on which all correct answers agree."""
    mistakes: Mapping[Answer, str]
    """Plausible wrong answers. An answer that behaves like one of them on `cases` gets its hint."""
    hint: str
    """For any other wrong answer."""
    trial: Callable[..., Any] = _call
    """Takes an answer and a case's arguments, and returns what came of trying it."""
    fresh_count: int = 60
    tolerance: float = 1e-4

    def fresh_cases(self, random: Random) -> list[Case]:
        sizes = (1 + LARGEST_SIZE * index // self.fresh_count for index in range(self.fresh_count))
        return [self.fresh_case(random, size) for size in sizes]
