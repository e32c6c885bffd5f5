"""Tiny computations whose answers can be worked out by hand."""

from typing import Any

IMAGE = [[[[0.0, 1.0, 2.0], [3.0, 4.0, 5.0], [6.0, 7.0, 8.0]]]]
SQUARES = [0, 1, 4, 9, 16, 25, 36, 49, 64]
MATRIX_SQUARED = [15, 18, 21, 42, 54, 66, 69, 90, 111]
WINDOW_SUMS = [8, 12, 20, 24]

SUMMING_WINDOWS = """<ir_version: 9, opset_import: ["": 18]>
    window_sums (float[1,1,3,3] x) => (float[1,1,2,2] y)
    <float[1,1,2,2] ones = {1, 1, 1, 1}> { y = Conv(x, ones) }"""


def expect(result: Any, wanted: list[int]) -> None:
    values = result.flatten().tolist()
    if len(values) != len(wanted) or not all(abs(a - b) < 0.05 for a, b in zip(values, wanted, strict=True)):
        raise ArithmeticError(f"The computation gave {values} instead of {wanted}.")
