"""The shape of every tensor for given input shapes, worked out without running the model.

ONNX's own inference gives up at most arithmetic on shapes. Here each small constant is computed on the way.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

Shape = tuple[int, ...]
_LARGEST_VALUE = 64


@dataclass
class Trace:
    shapes: dict[str, Shape] = field(default_factory=dict)
    """Left out is what depends on the data, on a loop or on an unknown operator."""
    values: dict[str, np.ndarray] = field(default_factory=dict)
    stopped_at: onnx.NodeProto | None = None
    """The first node whose inputs' shapes do not fit."""


def trace_shapes(model: onnx.ModelProto, inputs: Mapping[str, Sequence[int]]) -> Trace:
    tracer = _Tracer(model)
    for value in model.graph.input:
        if value.name in inputs:
            tracer.declare(value.name, value.type.tensor_type.elem_type, inputs[value.name])
    tracer.follow(model.graph)
    return tracer.trace


class _Tracer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.trace = Trace()
        self._types: dict[str, onnx.TypeProto] = {}
        self._opset = max((e.version for e in model.opset_import if e.domain in ("", "ai.onnx")), default=1)

    def declare(self, name: str, element: int, shape: Sequence[int]) -> None:
        self._types[name] = helper.make_tensor_type_proto(element, shape)
        self.trace.shapes[name] = tuple(shape)

    def follow(self, graph: onnx.GraphProto) -> None:
        for weight in graph.initializer:
            self._store(weight.name, weight)
        for node in graph.node:
            if self.trace.stopped_at or node.domain not in ("", "ai.onnx"):
                continue
            # A node that is malformed, or of types that do not match, is for the libraries to refuse.
            with suppress(Exception):
                if all(name in self.trace.shapes for name in node.input if name):
                    self._branch(node) if node.op_type == "If" else self._step(node)

    def _store(self, name: str, tensor: onnx.TensorProto) -> None:
        self.declare(name, tensor.data_type, tensor.dims)
        if math.prod(tensor.dims) <= _LARGEST_VALUE and tensor.data_location != tensor.EXTERNAL:
            with suppress(ValueError, TypeError, KeyError):
                self.trace.values[name] = numpy_helper.to_array(tensor)

    def _branch(self, node: onnx.NodeProto) -> None:
        taken = "then_branch" if self.trace.values[node.input[0]].item() else "else_branch"
        branch = helper.get_node_attr_value(node, taken)
        self.follow(branch)
        for inner, outer in zip(branch.output, node.output, strict=True):
            self._types[outer] = self._types[inner.name]
            self.trace.shapes[outer] = self.trace.shapes[inner.name]
            if inner.name in self.trace.values:
                self.trace.values[outer] = self.trace.values[inner.name]

    def _step(self, node: onnx.NodeProto) -> None:
        shapes, values = self.trace.shapes, self.trace.values
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            self._store(node.output[0], node.attribute[0].t)
            return
        if any(attribute.HasField("g") for attribute in node.attribute):
            return
        names = [name for name in node.input if name]
        known = {name: values[name] for name in names if name in values}
        try:
            outputs = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self._opset),
                node,
                {name: self._types[name] for name in names},
                {name: numpy_helper.from_array(value) for name, value in known.items()},
                opset_imports=[helper.make_opsetid("", self._opset)],
            )
        except onnx.shape_inference.InferenceError as error:
            self.trace.stopped_at = None if "TypeInferenceError" in str(error) else node
            return
        for name, kind in outputs.items():
            tensor = kind.tensor_type
            if tensor.HasField("shape") and all(size.HasField("dim_value") for size in tensor.shape.dim):
                self.declare(name, tensor.elem_type, [size.dim_value for size in tensor.shape.dim])
        first = node.output[0]
        if node.op_type == "Reshape" and math.prod(shapes[first]) != math.prod(shapes[names[0]]):
            self.trace.stopped_at = node
        elif math.prod(shapes[first]) > _LARGEST_VALUE or node.op_type.startswith("Random"):
            return
        elif node.op_type in ("Shape", "Size"):
            self._compute(node, {names[0]: np.broadcast_to(np.False_, shapes[names[0]])})
        elif len(known) == len(set(names)):
            self._compute(node, known)

    def _compute(self, node: onnx.NodeProto, inputs: dict[str, np.ndarray]) -> None:
        from onnx.reference import ReferenceEvaluator

        graph = helper.make_graph(
            [node], "step", [], [onnx.ValueInfoProto(name=name) for name in node.output]
        )
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, inputs)
        for name, result in zip(node.output, results, strict=True):
            element = helper.tensor_dtype_to_np_dtype(self._types[name].tensor_type.elem_type)
            self.trace.values[name] = np.asarray(result, element).reshape(self.trace.shapes[name])
