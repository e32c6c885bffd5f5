"""Reductions that TensorRT computes by their textbook formula, which overflows, or by a wrong one."""

from functools import partial

import numpy as np
import onnx_ir as ir

from helpers.graphs.io.inference import constant
from helpers.graphs.io.node_writer import Writer
from helpers.graphs.passes.lowering import Lowering
from helpers.graphs.passes.miscompiled.guard import (
    Guard,
    again,
    dtype_of,
    in_fp32,
    operand,
    optional,
    rank_of,
)

_LARGEST = np.finfo(np.float32).max


def _log_softmax(op: Writer, node: ir.Node) -> list[ir.Value]:
    x = operand(node)
    axes = [node.attributes.get_int("axis", -1 if op.opset >= 13 else 1)]
    if op.opset < 13 and axes != [-1]:  # It then spanned every later axis too.
        axes = list(range(axes[0] % rank_of(x), rank_of(x)))

    def compute(x: ir.Value) -> ir.Value:
        shifted = op.Sub(x, op.ReduceMax(x, axes=axes))
        return op.Sub(shifted, op.Log(op.ReduceSum(op.Exp(shifted), axes=axes)))

    return in_fp32(op, x, compute)


def _log_sum_exp(op: Writer, node: ir.Node) -> list[ir.Value] | None:
    given = optional(node, 1)
    axes = node.attributes.get_ints("axes", []) if given is None else constant(given)
    if axes is None or dtype_of(operand(node)).is_integer():  # The parser refuses both.
        return None
    over = {"axes": list(map(int, axes))} if len(axes) else {}
    keepdims = node.attributes.get_int("keepdims", 1)

    def compute(x: ir.Value) -> ir.Value:
        peak = op.Min(op.Max(op.ReduceMax(x, **over), -_LARGEST), _LARGEST)  # inf - inf would be NaN.
        result = op.Add(op.Log(op.ReduceSum(op.Exp(op.Sub(x, peak)), **over)), peak)
        return result if keepdims else op.ReduceMax(result, keepdims=0, **over)

    return in_fp32(op, operand(node), compute)


def _log_sum(op: Writer, node: ir.Node) -> list[ir.Value] | None:
    if dtype_of(operand(node)) != ir.DataType.FLOAT16:
        return None
    return in_fp32(op, operand(node), lambda x: again(op, node, x, *node.inputs[1:])[0])


def _over_no_axis(op: Writer, node: ir.Node) -> list[ir.Value] | None:
    x, given = operand(node), optional(node, 1)
    if given is not None and ((axes := constant(given)) is None or axes.size):
        return None
    steps = {"ReduceL1": op.Abs, "ReduceL2": op.Abs, "ReduceLogSum": op.Log, "ReduceLogSumExp": op.Identity}
    return [steps.get(node.op_type, partial(op.Mul, x))(x)]


def _global_lp_pool(op: Writer, node: ir.Node) -> list[ir.Value]:
    axes, p = list(range(2, rank_of(operand(node)))), np.float32(node.attributes.get_int("p", 2))
    return in_fp32(op, operand(node), lambda x: op.Pow(op.ReduceSum(op.Pow(op.Abs(x), p), axes=axes), 1 / p))


def _normalize(op: Writer, node: ir.Node) -> list[ir.Value]:
    axes = list(node.attributes.get_ints("axes", [0, 2, 3]))
    epsilon = np.float32(node.attributes.get_float("epsilon"))

    def compute(x: ir.Value) -> ir.Value:
        centred = op.Sub(x, op.ReduceMean(x, axes=axes))
        return op.Div(centred, op.Add(op.Sqrt(op.ReduceMean(op.Mul(centred, centred), axes=axes)), epsilon))

    return in_fp32(op, operand(node), compute)


GUARDS = (
    Guard(
        "A norm, a sum of squares or a logarithm of a sum, over no axis",
        "returns the input unchanged",
        Lowering(
            ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"),
            "its elementwise step alone",
            _over_no_axis,
            when=lambda node: bool(node.attributes.get_int("noop_with_empty_axes")),
        ),
    ),
    Guard(
        "LogSoftmax",
        "gives -inf for a value far below the largest",
        Lowering(("LogSoftmax",), "a subtraction of the log-sum-exp, in FP32", _log_softmax),
    ),
    Guard(
        "ReduceLogSumExp",
        "overflows on large values or a large sum",
        Lowering(("ReduceLogSumExp",), "shifted by its largest value, in FP32", _log_sum_exp),
    ),
    Guard(
        "ReduceLogSum in FP16",
        "overflows on a large sum",
        Lowering(("ReduceLogSum",), "computed in FP32", _log_sum),
    ),
    Guard(
        "GlobalLpPool with an odd `p`",
        "leaves out the absolute value",
        Lowering(
            ("GlobalLpPool",),
            "the root of a sum of powers",
            _global_lp_pool,
            when=lambda node: node.attributes.get_int("p", 2) % 2 == 1,
        ),
    ),
    Guard(
        "MeanVarianceNormalization with `epsilon`",
        "ignores the attribute",
        Lowering(
            ("MeanVarianceNormalization",),
            "replaced by its formula",
            _normalize,
            when=lambda node: "epsilon" in node.attributes,
        ),
    ),
)
