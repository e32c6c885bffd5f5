"""Comparing and showing results, whatever containers a learner put them in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from helpers.book.exercises.exercise import Facts

_LONGEST_TEXT = 400


@dataclass(frozen=True)
class _Other:
    """An object that is no data, so that no exercise expects it."""

    kind: str

    def __repr__(self) -> str:
        return f"<{self.kind}>"


def plain(value: Any) -> Any:
    """A copy made of Python's own lists, dictionaries, numbers and strings."""
    if hasattr(type(value), "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        items = {key: plain(item) for key, item in value.items()}
        return Facts(items) if isinstance(value, Facts) else items
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or isinstance(value, int | str | bytes):
        return value
    return float(value) if isinstance(value, Real) else _Other(type(value).__name__)


def same(first: Any, second: Any, tolerance: float) -> bool:
    """Whether two plain values agree. The tolerance counts only where `second` is a float."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[k], second[k], tolerance) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(same(a, b, tolerance) for a, b in pairs)
    if isinstance(first, int | float) and isinstance(second, float):
        if math.isnan(second):
            return isinstance(first, float) and math.isnan(first)
        margin = tolerance * (1 + abs(second)) if math.isfinite(second) else 0
        return second - margin <= first <= second + margin
    return bool(first == second)


def show(value: Any) -> str:
    return shorten(_spell(plain(value)))


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def describe(value: Any) -> str:
    """What a function returned, where its type or shape may be the trouble."""
    if value is None:
        return "None"
    kind = f"a value of type `{type(value).__name__}`"
    if isinstance(shape := getattr(value, "shape", None), tuple) and shape:
        return f"{kind} and shape {tuple(shape)}"
    if isinstance(value, Mapping):
        return f"{kind} with the keys {show(list(value))}"
    if isinstance(value, list | tuple):
        return f"{kind} and length {len(value)}"
    return f"{kind}, {show(value)}" if isinstance(value, str | Real) else kind


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_spell(item)}" for key, item in value.items()) + "}"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)
