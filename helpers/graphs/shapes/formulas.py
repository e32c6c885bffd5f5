"""Names of dimensions that are formulas, such as `2*s0`."""

import re
from collections.abc import Collection, Mapping
from functools import cache

import onnx_ir as ir

# What exporters call the length of a decoder's attention mask, whatever the number of new tokens.
_WHOLE_SEQUENCE = ("total_sequence_length", "past_sequence_length + 1")
_NAME = re.compile(r"\b[^\W\d][\w.]*+(?!\s*\()")  # Not a function's.
# onnx-ir parses no `ceiling`. Its fractions are exact, so this is the same for any divisor up to 10^12.
_CEILING = "floor(999999999999/1000000000000 + "


def meaning(label: str, labels: Collection[str]) -> str:
    """What a dimension's name stands for, among the names of a model's input dimensions."""
    if label in _WHOLE_SEQUENCE and {"past_sequence_length", "sequence_length"} <= set(labels):
        return "past_sequence_length + sequence_length"
    return label


@cache
def terms(label: str) -> tuple[str, ...]:
    """The names that a formula is made of, in its order. Empty for a plain name."""
    if _NAME.fullmatch(label.strip()) or _parsed(label) is None:
        return ()
    return tuple(dict.fromkeys(_NAME.findall(label)))


def evaluate(label: str, sizes: Mapping[str, int]) -> int | None:
    """The size of a name or a formula, or None if `sizes` does not settle it."""
    if label in sizes or not terms(label) or not sizes.keys() >= {*terms(label)}:
        return sizes.get(label)
    # The sizes go in before it is parsed: onnx-ir takes a name to be positive, and so `Max(1, n)` to be `n`.
    formula = _parsed(_NAME.sub(lambda name: str(sizes[name[0]]), f"floor({label})"))
    return size if formula is not None and isinstance(size := formula.evaluate({}), int) else None


def _parsed(formula: str) -> ir.SymbolicDim | None:
    if "**" in formula:  # No exporter writes a power, and SymPy could spend hours on one.
        return None
    dimension = ir.SymbolicDim(formula.replace("ceiling(", _CEILING))
    try:
        dimension.free_symbols()  # It parses at its first use.
    except (ValueError, TypeError, ArithmeticError, RecursionError):  # Such as `batch size`, or `7 % 0`.
        return None
    return dimension
