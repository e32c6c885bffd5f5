"""Names of dimensions that are sums, such as `past_sequence_length + sequence_length` or `2*s0`."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceiling": math.ceil,
    "Max": max,
    "Min": min,
}
# What exporters call the length of a decoder's attention mask, whatever the number of new tokens.
_WHOLE_SEQUENCE = ("total_sequence_length", "past_sequence_length + 1")


def meaning(label: str, labels: Collection[str]) -> str:
    """What a dimension's name stands for, among the names of a model's input dimensions."""
    if label in _WHOLE_SEQUENCE and {"past_sequence_length", "sequence_length"} <= set(labels):
        return "past_sequence_length + sequence_length"
    return label


def terms(label: str) -> list[str]:
    """The names that a formula is made of. Empty for a plain name."""
    formula = _parse(label)
    if formula is None:
        return []
    names = (node.id for node in ast.walk(formula) if isinstance(node, ast.Name))
    return [name for name in dict.fromkeys(names) if name not in _FUNCTIONS]


def evaluate(label: str, sizes: Mapping[str, int]) -> int | None:
    """The size of a name or a formula, or None if `sizes` does not settle it."""
    if label in sizes or (formula := _parse(label)) is None:
        return sizes.get(label)
    try:
        return int(_value(formula, sizes))
    except (KeyError, TypeError, ArithmeticError):
        return None


@cache
def _parse(label: str) -> ast.expr | None:
    try:
        formula = ast.parse(label[:200].strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return formula if isinstance(formula, ast.BinOp | ast.Call) else None


def _value(node: ast.expr, sizes: Mapping[str, int]) -> Any:
    match node:
        case ast.Name(id=name):
            return sizes[name]
        case ast.Constant(value=int(number)):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand, sizes)
        case ast.BinOp(left=left, op=sign, right=right):
            return _OPERATORS[type(sign)](_value(left, sizes), _value(right, sizes))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _FUNCTIONS[name](*(_value(argument, sizes) for argument in arguments))
    raise TypeError(node)
