"""A precision's name, and the conversion that it stands for."""

from collections.abc import Collection, Iterable

import onnx

from helpers.errors import InputError
from helpers.graphs.io.loading import Model, load_model
from helpers.graphs.precision.half import to_bf16, to_fp16
from helpers.graphs.precision.quantization import to_int8
from helpers.runner import Tensors

PRECISIONS = ("fp32", "fp16", "bf16", "int8")


def with_precision(
    model: Model,
    precision: str,
    keep_fp32: Collection[str] = (),
    calibration: Iterable[Tensors] = (),
    *,
    int8_convolutions: bool = False,
) -> onnx.ModelProto:
    """`fp32` leaves the graph as it is. `fp16`, `bf16` and `int8` convert all but the nodes to keep."""
    check_precision(precision)
    if precision == "int8":
        return to_int8(model, calibration, keep_fp32, convolutions=int8_convolutions)
    if precision == "fp32":
        return load_model(model)
    return to_fp16(model, keep_fp32) if precision == "fp16" else to_bf16(model, keep_fp32)


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"The precision is fp32, fp16, bf16 or int8, not {precision!r}.")
