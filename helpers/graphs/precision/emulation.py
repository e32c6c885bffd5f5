"""A graph that rounds on a CPU as a GPU does: FP32 products in TF32, and 16-bit tensors after each node.

One run shows one outcome of that rounding. Another kernel or fusion rounds other intermediate values, and
errs by as much in another direction. The input `DITHER` draws such outcomes.
"""

import math

import numpy as np
import onnx
import onnx_ir as ir

from helpers.graphs.io.editing import real_inputs, typed_copy
from helpers.graphs.io.node_writer import Writer

DITHER = "trtlab/dither"
"""A float32 scalar. 1 rounds to nearest, and each value a little under 1 rounds in a way of its own."""
SHRINK = "trtlab/shrink"
"""A float32 scalar. At 1, every TF32 operand shrinks by half a step, which is more than truncation takes."""
WIDE_SUMS = "trtlab/wide_sums"
"""A float32 scalar. At 1, an FP16 product is rounded only once, so that close results tie."""

_FLOAT, _HALVES = ir.DataType.FLOAT, (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
TF32_SHIFT = 2.0**13  # TF32 keeps 10 of the 23 bits of FP32's mantissa.
TRUNCATED = 1 - 3.5e-4  # What is left of a number, on average, when TF32's extra bits are cut off.
TERMS_A_STEP = 16  # TensorRT for RTX sums FP16 products in FP16, this many at a time.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "softmax_precision", "stash_type")
# How many of its first inputs each operator gives to the tensor cores.
PRODUCTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"), 2),
    **dict.fromkeys(("FusedConv", "FusedGemm", "FusedMatMul"), 2),
    **dict.fromkeys(("Attention", "MultiHeadAttention", "GRU", "LSTM", "RNN"), 3),
}
MOVES_DATA = {
    *("Concat", "Constant", "ConstantOfShape", "DepthToSpace", "Expand", "Flatten", "Identity", "Pad"),
    *("Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
    *("Gather", "GatherElements", "GatherND", "If", "Loop", "Scan", "TopK", "Trilu", "Where"),
    *("Abs", "Clip", "Max", "MaxPool", "Min", "Neg", "ReduceMax", "ReduceMin", "Relu"),
}
"""Operators that copy or pick values, and so round nothing."""


def emulated(source: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that stores every float as FP32, under the same name. It also takes the three scalars above."""
    model = typed_copy(source)
    nodes = list(model.graph.all_nodes())
    steps = {node: count_terms(node) / TERMS_A_STEP for node in nodes if node.op_type in PRODUCTS}
    truncating = {node for node in steps if truncates(node)}
    halves, weights = _widen(model, nodes)
    rounding = _Rounding(model)
    for node in nodes:
        operands = node.inputs[: PRODUCTS.get(node.op_type, 0)]
        in_tf32 = any(v and v.dtype == _FLOAT for v in operands) and halves.keys().isdisjoint(operands)
        for index, value in enumerate(operands):
            if value and in_tf32 and value.dtype in (_FLOAT, None):
                op = Writer(model, node)
                shrunk = op.Mul(value, TRUNCATED) if node in truncating else value
                node.replace_input_with(index, rounding.to_tf32(op, shrunk))
            elif value in weights:  # A builder that folds a scale into them rounds them again.
                node.replace_input_with(index, rounding.to_half(Writer(model, node), value, halves[value]))
    for node in nodes:
        for value in node.outputs if node.op_type not in MOVES_DATA else ():
            if value in halves and isinstance(value.type, ir.TensorType):
                sums = steps.get(node, 1) if halves[value] == ir.DataType.FLOAT16 else 1
                rounding.in_place(node, value, halves[value], sums)
    return ir.to_proto(model)


class _Rounding:
    def __init__(self, model: ir.Model) -> None:
        self._model, self._dither = model, ir.val(DITHER, _FLOAT, [])
        shrink, wide_sums = (ir.val(name, _FLOAT, []) for name in (SHRINK, WIDE_SUMS))
        model.graph.inputs.extend([self._dither, shrink, wide_sums])
        op = Writer(model, next(iter(model.graph), model.graph))
        self._has_wide_sums = op.Greater(wide_sums, 0.0)
        self._inverse, self._shift = op.Reciprocal(self._dither), op.Floor(op.Mul(self._dither, TF32_SHIFT))
        self._shift_and_one, self._kept = op.Add(self._shift, 1.0), op.Sub(1.0, op.Mul(shrink, 2.0**-11))

    def to_tf32(self, op: Writer, value: ir.Value) -> ir.Value:
        """x (m + 1) - x m is x, less the bits that FP32 had no room for in the first product."""
        return op.Mul(op.Sub(op.Mul(value, self._shift_and_one), op.Mul(value, self._shift)), self._kept)

    def to_half(self, op: Writer, value: ir.Value, half: ir.DataType) -> ir.Value:
        return op.Mul(op.Cast(op.Cast(op.Mul(value, self._dither), to=half), to=_FLOAT), self._inverse)

    def in_place(self, node: ir.Node, value: ir.Value, half: ir.DataType, steps: float) -> None:
        """A sum that is rounded at each of its `steps` errs as a random walk does."""
        assert node.graph is not None
        rounded = ir.val(value.name, _FLOAT, value.shape)
        value.replace_all_uses_with(rounded, replace_graph_outputs=True)
        node.graph.insert_after(node, end := ir.node("Identity", [None], outputs=[rounded]))
        op = Writer(self._model, end)
        value.name, end.name = op.free_name(f"{value.name}/exact"), op.free_name(f"{value.name}/round")
        result = self.to_half(op, value, half)
        if steps > 2:  # On average, the running sum holds half of the result's square.
            walked = op.Add(value, op.Mul(op.Sub(result, value), math.sqrt(steps / 2)))
            result = op.Where(self._has_wide_sums, result, walked)
        end.replace_input_with(0, result)


def count_terms(node: ir.Node) -> int:
    """How many products go into one value of its result, or 1 if that is not known."""
    first, second = (list(v.shape or ()) if v else [] for v in (*node.inputs, None)[:2])
    if node.op_type == "Conv":
        sizes = second[1:]
    elif node.op_type == "ConvTranspose":
        sizes = second[:1] + second[2:]
    elif node.op_type == "Gemm":
        sizes = second[1:] if node.attributes.get_int("transB") else second[:1]
    elif node.op_type == "MatMul":
        return next((n for n in (*first[-1:], *second[-2:-1]) if isinstance(n, int)), 1)
    else:
        return 1
    return math.prod(n for n in sizes if isinstance(n, int))


def truncates(node: ir.Node) -> bool:
    """A convolution whose channels do not fill a vector, such as an image's first, gets such a kernel."""
    weights = node.inputs[1] if node.op_type == "Conv" else None
    channels = weights.shape[1] if weights and weights.shape else None
    return isinstance(channels, int) and channels % 4 != 0 and node.attributes.get_int("group", 1) == 1


def _widen(model: ir.Model, nodes: list[ir.Node]) -> tuple[dict[ir.Value, ir.DataType], set[ir.Value]]:
    """Make each 16-bit tensor FP32. Return the type that each had, and those that are weights."""
    graphs = [model.graph, *model.graph.subgraphs()]
    inner = [*(v for graph in graphs[1:] for v in real_inputs(graph)), *(v for n in nodes for v in n.outputs)]
    halves, weights = {value: value.dtype for value in inner if value.dtype in _HALVES}, set()
    for value in halves:
        value.dtype = _FLOAT
    for node in nodes:
        _widen_attributes(node)
    for graph in graphs:
        for value in [*graph.initializers.values(), *real_inputs(graph)]:
            if value.dtype in _HALVES and (uses := list(value.uses())):
                wide = Writer(model, graph[0]).Cast(value, to=_FLOAT)
                halves[wide], wide.dtype = value.dtype, _FLOAT
                weights |= {wide} if value.is_initializer() else set()
                for reader, index in uses:
                    reader.replace_input_with(index, wide)
    return halves, weights


def _widen_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in _HALVES:
            node.attributes[name] = ir.AttrTensor(name, ir.tensor(attribute.value.numpy().astype(np.float32)))
        elif name in _TYPE_ATTRIBUTES and attribute.value in _HALVES:
            node.attributes[name] = ir.AttrInt64(name, _FLOAT.value)
