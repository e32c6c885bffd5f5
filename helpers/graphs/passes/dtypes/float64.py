"""TensorRT has no float64, and ONNX Runtime lacks it for common operators such as Conv."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from helpers.graphs.io.editing import real_inputs
from helpers.graphs.passes.fault import Context, Fault, listed, names_of

_DOUBLE, _FLOAT = ir.DataType.DOUBLE, ir.DataType.FLOAT
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "stash_type", "softmax_precision")
_LARGEST = np.finfo(np.float32).max


def fix_float64(model: ir.Model, context: Context) -> Iterator[Fault]:
    """Make every float64 weight, constant, cast, input and output float32."""
    nodes, graphs = list(model.graph.all_nodes()), [model.graph, *model.graph.subgraphs()]
    interface = [v for v in (*real_inputs(model.graph), *model.graph.outputs) if v.dtype == _DOUBLE]
    weights = [v for graph in graphs for v in graph.initializers.values() if v.dtype == _DOUBLE]
    places = [n for n in nodes if _narrow_attributes(n) or any(v and v.dtype == _DOUBLE for v in n.inputs)]
    if not (interface or weights or places):
        return
    for weight in weights:
        assert weight.const_value is not None
        weight.const_value = _narrowed(weight.const_value)
    inputs = [value for graph in graphs for value in graph.inputs]
    for value in (*inputs, *weights, *(output for node in nodes for output in node.outputs)):
        if value.dtype == _DOUBLE:
            value.dtype = _FLOAT
    names = names_of(places or interface or weights)
    yield Fault(
        "float64",
        names,
        f"The model computes in float64 at {listed(names)}, and TensorRT has no such type.",
        "Every float64 weight, constant and cast is now float32."
        + (f" So are the inputs and outputs {listed(names_of(interface))}." if interface else ""),
        caveat="float32 holds 7 digits, and no number above 3.4e38.",
        symptom="double",
        spreads=True,
    )


def _narrow_attributes(node: ir.Node) -> bool:
    changed = False
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _DOUBLE:
            node.attributes[name], changed = ir.AttrTensor(name, _narrowed(attribute.value)), True
        elif not node.domain and name in _TYPE_ATTRIBUTES and attribute.value == _DOUBLE:
            node.attributes[name], changed = ir.AttrInt64(name, _FLOAT.value), True
    return changed


def _narrowed(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    def convert() -> ir.TensorProtocol:
        # float64's limits stand for "as far as it goes", as in a mask, and must not become infinite.
        array = tensor.numpy()
        limited = np.where(np.isinf(array), array, np.clip(array, -_LARGEST, _LARGEST))
        return ir.tensor(limited.astype(np.float32))

    return ir.LazyTensor(convert, _FLOAT, ir.Shape(tensor.shape.numpy()), name=tensor.name)
