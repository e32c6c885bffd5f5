"""A bfloat16 graph for ORT, whose CPU provider can cast to that type and do little else with it."""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from helpers.graphs.io.editing import typed_copy
from helpers.graphs.io.nodes import all_graphs, all_nodes
from helpers.graphs.precision.half import cast, retype_output

_BF16, _FP32 = ir.DataType.BFLOAT16, ir.DataType.FLOAT
# An attribute or a body sets the type of what these make.
_LEFT_ALONE = ("Cast", "CastLike", "Constant", "ConstantOfShape", "If", "Loop", "Scan", "BitCast")


def element_types(model: onnx.ModelProto) -> set[int]:
    """The types that enter the graph: those of its inputs, its weights and its casts."""
    types = {value.type.tensor_type.elem_type for value in model.graph.input}
    types |= {weight.data_type for graph in all_graphs(model.graph) for weight in graph.initializer}
    nodes = (node for body in (model.graph, *model.functions) for node in all_nodes(body))
    return types | {a.i if a.name == "to" else a.t.data_type for node in nodes for a in node.attribute}


def computed_in_fp32(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each bfloat16 node computes in FP32, and its result is rounded. Every tensor keeps its type."""
    if onnx.TensorProto.BFLOAT16 not in element_types(model):
        return model
    copy = typed_copy(model)
    for node in list(copy.graph.all_nodes()):
        narrow = {index: value for index, value in enumerate(node.inputs) if value and value.dtype == _BF16}
        if not narrow or node.op_type in _LEFT_ALONE:
            continue
        assert node.graph is not None
        for index, value in narrow.items():
            wide = ir.val(f"{value.name}_wide", _FP32, value.shape)
            node.graph.insert_before(node, cast(value, wide))
            node.replace_input_with(index, wide)
        for output in node.outputs:
            if output.dtype == _BF16:
                retype_output(node.graph, node, output, _FP32)
    passes.NameFixPass()(copy)
    return ir.to_proto(copy)
