"""Converting a graph to FP16 or BF16."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from helpers.graphs.io.editing import bodies, typed_copy
from helpers.graphs.io.loading import Model
from helpers.graphs.io.node_writer import FULL_PRECISION

_FP16, _FP32 = np.finfo(np.float16), np.finfo(np.float32)
_BF16_OPSET = 22  # Before it, convolutions and pooling take no bfloat16.
_SUFFIXES = {ir.DataType.FLOAT: "fp32", ir.DataType.FLOAT16: "fp16", ir.DataType.BFLOAT16: "bf16"}


def to_fp16(model: Model, keep_fp32: Collection[str] = ()) -> onnx.ModelProto:
    """Return a copy that computes in FP16, but for the named nodes. Inputs and outputs keep their types.

    A tensor that passes between two kept nodes is never rounded. FP32 also stays for arithmetic on shapes,
    quantized layers, nodes with a constant too large for FP16, and operators that have no FP16 form.
    """
    return _to_half(typed_copy(model, keep_fp32), keep_fp32, ir.DataType.FLOAT16)


def to_bf16(model: Model, keep_fp32: Collection[str] = ()) -> onnx.ModelProto:
    """The same in bfloat16, which has the range of FP32 and an eighth of the precision of FP16."""
    return _to_half(typed_copy(model, keep_fp32, least_opset=_BF16_OPSET), keep_fp32, ir.DataType.BFLOAT16)


def _to_half(model: ir.Model, keep_fp32: Collection[str], half: ir.DataType) -> onnx.ModelProto:
    graph = model.graph
    _Converter(half, set(keep_fp32), graph.opset_imports[""], set(graph.inputs)).convert(graph, {})
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    return ir.to_proto(model)


class _Converter:
    """Gives each converted tensor a 16-bit twin. The FP32 tensor lives on as a cast, if anything reads it."""

    def __init__(self, half: ir.DataType, keep_fp32: set[str], opset: int, data: set[ir.Value]) -> None:
        self._half = half
        self._keep_fp32 = keep_fp32
        self._opset = opset
        self._data = data  # The tensors that depend on the inputs' values, not only on their shapes.

    def convert(self, graph: ir.Graph, twins: dict[ir.Value, ir.Value]) -> None:
        for node in list(graph):
            for body in bodies(node):
                self._data.update([*body.inputs, *node.outputs])
                if node.name not in self._keep_fp32:
                    self.convert(body, dict(twins))
            if bodies(node) or self._data.isdisjoint(node.inputs):
                continue
            if node.op_type not in ("Shape", "Size"):
                self._data.update(node.outputs)
            if node.name not in self._keep_fp32 and _may_convert(node, self._opset, self._half):
                self._convert_node(graph, node, twins)

    def _convert_node(self, graph: ir.Graph, node: ir.Node, twins: dict[ir.Value, ir.Value]) -> None:
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        inputs = _floats_with_half_form(node.inputs, schema.inputs, self._half)
        outputs = _floats_with_half_form(node.outputs, schema.outputs, self._half)
        changed_types = {type_name for _, type_name in inputs.values()}
        if any(type_name not in changed_types for _, type_name in outputs.values()):
            return  # An attribute or a default sets this output's type, as in Cast or RandomNormalLike.
        for index, (value, _) in inputs.items():
            if value not in twins:
                twins[value] = _make_twin(graph, value, self._half, before=node)
            node.replace_input_with(index, twins[value])
        for output, _ in outputs.values():
            restored = retype_output(graph, node, output, self._half)
            twins[restored] = output
            self._data.add(restored)


def _may_convert(node: ir.Node, opset: int, half: ir.DataType) -> bool:
    # A cast between a Q/DQ node and its layer would stop TensorRT from running that layer in INT8.
    quantized = node.op_type in ("QuantizeLinear", "DequantizeLinear") or any(
        source.op_type == "DequantizeLinear" for source in node.predecessors()
    )
    tensors = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    return (
        not quantized
        and FULL_PRECISION not in node.metadata_props
        and not node.domain
        and node.op_type != "BitCast"
        and onnx.defs.has(node.op_type, opset)
        and all(isinstance(value.type, ir.TensorType) for value in tensors)
        and (half == ir.DataType.BFLOAT16 or all(map(_fits_fp16, tensors)))
    )


def _floats_with_half_form(
    values: Sequence[ir.Value | None],
    parameters: Sequence[onnx.defs.OpSchema.FormalParameter],
    half: ir.DataType,
) -> dict[int, tuple[ir.Value, str]]:
    """By position, each FP32 tensor that the operator also takes as `half`, with its type variable."""
    found, wanted = {}, f"tensor({half.name.lower()})"
    for index, value in enumerate(values):
        parameter = parameters[min(index, len(parameters) - 1)]  # The last may repeat, as Concat's does.
        if value is not None and value.dtype == ir.DataType.FLOAT and wanted in parameter.types:
            found[index] = value, parameter.type_str
    return found


def _constant(value: ir.Value) -> np.ndarray | None:
    tensor = ir.convenience.get_const_tensor(value) if value.dtype == ir.DataType.FLOAT else None
    return None if tensor is None else tensor.numpy()


def _fits_fp16(value: ir.Value) -> bool:
    if (constant := _constant(value)) is None:
        return True
    if not constant.size or max(constant.max(), -constant.min()) <= _FP16.max:
        return True
    # FP32's own limits stand for "as far as it goes", as in an attention mask, and become FP16's.
    size = np.abs(constant)
    return not np.any((size > _FP16.max) & (size < _FP32.max))


def _rounded(constant: np.ndarray, half: ir.DataType) -> np.ndarray:
    # An epsilon that guards a division must not become zero.
    smallest = float(_FP16.smallest_subnormal if half == ir.DataType.FLOAT16 else _FP32.smallest_normal)
    size, largest, limited = np.abs(constant), float(half.max), np.array(constant)
    outside = (size < smallest) | ((size > largest) & np.isfinite(size))
    limited[outside] = np.sign(limited[outside]) * np.clip(np.abs(limited[outside]), smallest, largest)
    return limited.astype(half.numpy())


def _make_twin(graph: ir.Graph, value: ir.Value, half: ir.DataType, before: ir.Node) -> ir.Value:
    twin = ir.val(f"{value.name}_{_SUFFIXES[half]}", half, value.shape)
    if (constant := _constant(value)) is None:
        graph.insert_before(before, cast(value, twin))
    else:
        while twin.name in graph.initializers:
            twin.name = f"{twin.name}_"
        twin.const_value = ir.tensor(_rounded(constant, half), name=twin.name)
        graph.register_initializer(twin)
    return twin


def retype_output(graph: ir.Graph, node: ir.Node, output: ir.Value, new: ir.DataType) -> ir.Value:
    """Give a node's output a new type, and its readers a cast to the old one, which is returned."""
    assert output.dtype is not None
    restored = ir.val(f"{output.name}_{_SUFFIXES[output.dtype]}", output.dtype, output.shape)
    if output.is_graph_output():
        restored.name, output.name = output.name, f"{output.name}_{_SUFFIXES[new]}"
    output.replace_all_uses_with(restored, replace_graph_outputs=True)
    output.type = ir.TensorType(new)
    graph.insert_after(node, cast(output, restored))
    return restored


def cast(source: ir.Value, target: ir.Value) -> ir.Node:
    assert target.dtype is not None
    return ir.node("Cast", [source], {"to": target.dtype.value}, outputs=[target], name=f"cast_{target.name}")
