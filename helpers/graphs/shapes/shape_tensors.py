"""Shape tensors: inputs whose values, and not only their shapes, decide the shape of some tensor."""

import math

import onnx

from helpers.graphs.io.tensor_specs import TensorSpec, input_specs

_SIZE_ARGUMENTS = {
    "ConstantOfShape": slice(0, 1),
    "Expand": slice(1, 2),
    "Pad": slice(1, 2),
    "Range": slice(0, 3),
    "Reshape": slice(1, 2),
    "Resize": slice(2, 4),
    "Slice": slice(1, 5),
    "Tile": slice(1, 2),
    "TopK": slice(1, 2),
}
_MOST_VALUES = 8


def shape_tensor_inputs(model: onnx.ModelProto) -> list[TensorSpec]:
    sizes: set[str] = set()
    for node in reversed(model.graph.node):
        if node.op_type not in ("Shape", "Size") and sizes.intersection(node.output):
            sizes.update(node.input)
        sizes.update(node.input[_SIZE_ARGUMENTS.get(node.op_type, slice(0))])
    fixed = (spec for spec in input_specs(model) if spec.name in sizes and not spec.dynamic)
    return [spec for spec in fixed if math.prod(map(int, spec.shape or ())) <= _MOST_VALUES]
