"""Which nodes would overflow in FP16, from the largest magnitudes of a run in FP32."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from helpers.graphs.io.editing import typed_copy
from helpers.graphs.io.nodes import all_graphs, all_nodes, name_nodes

FP16_LIMIT = float(np.finfo(np.float16).max)
# FP32's own limit stands for "as far as it goes", as in an attention mask, and `to_fp16` keeps it so.
_MASK = 1e38
_FIRST_OPSET = 9
# These square their input on the way, out of sight.
_SQUARING = ("ReduceL2", "LpNormalization", "MeanVarianceNormalization")


class Peaks(NamedTuple):
    overflowing: dict[str, float]
    """By name, each node that makes or reads a value too large for FP16, with that value."""
    first_nan: str
    """The first node that makes a NaN, if one does."""


class PeakRecorder:
    """A model whose last output holds the largest magnitude in each FP32 tensor, or infinity for a NaN."""

    def __init__(self, source: onnx.ModelProto) -> None:
        self.model = ir.to_proto(typed_copy(source, least_opset=_FIRST_OPSET))
        graph = self.model.graph
        self._nodes = [(n.name, n.op_type, list(n.input), list(n.output)) for n in all_nodes(graph)]
        values = (
            value for body in all_graphs(graph) for value in (*body.input, *body.value_info, *body.output)
        )
        self._floats = {v.name for v in values if v.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
        self._serial = count()
        self._tensors, peaks = self._record(graph)
        _add_output(graph, peaks)
        name_nodes(self.model)

    def read(self, output: Sequence[float]) -> Peaks:
        """What the model's last output shows."""
        peaks, found = dict(zip(self._tensors, output, strict=True)), {}
        for name, operator, inputs, outputs in self._nodes:
            largest = max((peaks.get(tensor, 0.0) for tensor in (*inputs, *outputs)), default=0.0)
            largest = largest**2 if operator in _SQUARING else largest
            # Keeping an If or a Loop would keep its whole body.
            if FP16_LIMIT < largest < np.inf and operator not in ("Shape", "Size", "Constant", "If", "Loop"):
                found[name] = largest
        spoilt = (name for name, _, _, outputs in self._nodes if np.inf in map(peaks.get, outputs))
        return Peaks(found, next(spoilt, ""))

    def _record(self, graph: onnx.GraphProto) -> tuple[list[str], str]:
        """Add nodes that gather the graph's peaks in a vector. Return their tensors' names, and its name."""
        tensors = [value.name for value in graph.input if value.name in self._floats]
        nodes = list(graph.node)
        tensors += [t for n in nodes if n.op_type != "Constant" for t in n.output if t in self._floats]
        zero, mask, infinity = (self._constant(graph, [number]) for number in (0, _MASK, np.inf))
        flat = self._constant(graph, [-1], np.int64)
        parts = [zero]
        for tensor in tensors:
            # With a zero put before it, an empty tensor has a maximum too.
            row = self._add(graph, "Concat", zero, self._add(graph, "Reshape", tensor, flat), axis=0)
            size = self._add(graph, "Abs", row)
            size = self._add(graph, "Where", self._add(graph, "Less", size, mask), size, zero)
            size = self._add(graph, "Where", self._add(graph, "IsNaN", row), infinity, size)
            parts.append(self._add(graph, "ReduceMax", size))
        for node in nodes:
            if node.op_type in ("If", "Loop"):
                inner, peaks = (
                    self._record_branches(node) if node.op_type == "If" else self._record_loop(graph, node)
                )
                tensors += inner
                parts.append(peaks)
        return ["", *tensors], self._add(graph, "Concat", *parts, axis=0)

    def _record_branches(self, node: onnx.NodeProto) -> tuple[list[str], str]:
        first, second = (attribute.g for attribute in node.attribute)
        (first_names, first_peaks), (second_names, second_peaks) = self._record(first), self._record(second)
        parts = [first_peaks, self._constant(first, [0] * len(second_names))]
        _add_output(first, self._add(first, "Concat", *parts, axis=0))
        parts = [self._constant(second, [0] * len(first_names)), second_peaks]
        _add_output(second, self._add(second, "Concat", *parts, axis=0))
        node.output.append(self._new_name())
        return first_names + second_names, node.output[-1]

    def _record_loop(self, graph: onnx.GraphProto, node: onnx.NodeProto) -> tuple[list[str], str]:
        """The peaks so far are carried through the iterations, as the last of the loop's variables."""
        body, carried = node.attribute[0].g, len(node.input) - 2
        names, peaks = self._record(body)
        so_far, result = self._new_name(), self._new_name()
        node.input.append(self._constant(graph, [0] * len(names)))
        node.output.insert(carried, result)
        body.input.append(_vector(so_far))
        body.output.insert(carried + 1, _vector(self._add(body, "Max", so_far, peaks)))
        return names, result

    def _add(self, graph: onnx.GraphProto, operator: str, *inputs: str, **attributes: object) -> str:
        name = self._new_name()
        graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def _constant(self, graph: onnx.GraphProto, values: list[float], dtype: type = np.float32) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(values, dtype), self._new_name()))
        return graph.initializer[-1].name

    def _new_name(self) -> str:
        return f"trtlab/peak_{next(self._serial)}"


def _vector(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None])


def _add_output(graph: onnx.GraphProto, name: str) -> None:
    graph.output.append(_vector(name))
