"""Dynamic dimensions: names that are formulas, such as `2*s0`, and a likely size for each."""

from collections.abc import Collection, Mapping
from functools import cache

import onnx_ir as ir

from helpers.graphs.io.tensor_specs import TensorSpec

# What exporters call the length of a decoder's attention mask, whatever the number of new tokens.
_WHOLE_SEQUENCE = ("total_sequence_length", "past_sequence_length + 1")


def meaning(label: str, labels: Collection[str]) -> str:
    """What a dimension's name stands for, among the names of a model's input dimensions."""
    if label in _WHOLE_SEQUENCE and {"past_sequence_length", "sequence_length"} <= set(labels):
        return "past_sequence_length + sequence_length"
    return label


@cache
def terms(label: str) -> tuple[str, ...]:
    """The names that a formula is made of, in its order. Empty for a plain name."""
    try:
        # No exporter writes a power, and SymPy could spend hours on one.
        names = frozenset() if "**" in label else ir.SymbolicDim(label).free_symbols()
    except (ValueError, TypeError, ArithmeticError, RecursionError):  # Such as `batch size`.
        return ()
    return tuple(sorted(names - {label.strip()}, key=label.index))


def evaluate(label: str, sizes: Mapping[str, int]) -> int | None:
    """The size of a name or a formula, or None if `sizes` does not settle it."""
    if label in sizes or not terms(label):
        return sizes.get(label)
    if 0 in map(sizes.get, terms(label)) and any(f in label.lower() for f in ("max(", "min(")):
        return None  # onnx-ir takes each size to be positive, and so `Max(1, n)` to be `n`.
    try:
        size = ir.SymbolicDim(label).evaluate(sizes)
    except (ValueError, ArithmeticError):  # It divides by a size of 0.
        return None
    return size if isinstance(size, int) else None


def guess_size(spec: TensorSpec, axis: int) -> int:
    if spec.is_batch(axis):
        return 1
    if spec.shape and len(spec.shape) == 4:
        return 3 if axis == 1 and spec.shape[3] not in (1, 3) else 224
    return 32
