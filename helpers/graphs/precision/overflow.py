"""Which nodes would overflow in FP16, from the largest magnitudes of a run in FP32."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from helpers.graphs.io.editing import bodies, typed_copy
from helpers.graphs.io.node_writer import Writer

FP16_LIMIT = float(np.finfo(np.float16).max)
# FP32's own limit stands for "as far as it goes", as in an attention mask, and `to_fp16` keeps it so.
_MASK = 1e38
_FIRST_OPSET = 9
_FLOAT = ir.TensorType(ir.DataType.FLOAT)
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
        model = typed_copy(source, least_opset=_FIRST_OPSET)
        self._nodes = [
            (node.name or "", node.op_type, _names(node.inputs), _names(node.outputs))
            for node in model.graph.all_nodes()
        ]
        self._tensors, peaks = _record(model, model.graph)
        _add_output(model.graph, peaks)
        self.model = ir.to_proto(model)

    def read(self, output: Sequence[float]) -> Peaks:
        """What the model's last output shows."""
        peaks, found = dict(zip(self._tensors, output, strict=True)), {}
        for name, operator, inputs, outputs in self._nodes:
            largest = max((peaks.get(tensor, 0.0) for tensor in (*inputs, *outputs)), default=0.0)
            largest = largest**2 if operator in _SQUARING else largest
            # Keeping an If or a Loop would keep its whole body.
            if FP16_LIMIT < largest < np.inf and operator not in ("Shape", "Size", "Constant", "If", "Loop"):
                found[name] = largest
        infinite = (name for name, _, _, outputs in self._nodes if np.inf in map(peaks.get, outputs))
        return Peaks(found, next(infinite, ""))


def _record(model: ir.Model, graph: ir.Graph) -> tuple[list[str], ir.Value]:
    """Add nodes that gather the graph's peaks in a vector. Return their tensors' names, and the vector."""
    computed = (value for node in graph if node.op_type != "Constant" for value in node.outputs)
    tensors = [value for value in (*graph.inputs, *computed) if value.name and value.type == _FLOAT]
    inner = [_record_bodies(model, node) for node in list(graph) if node.op_type in ("If", "Loop")]
    op, names, parts = Writer(model, graph), ["", *_names(tensors)], []
    for tensor in tensors:
        # With a zero put before it, an empty tensor has a maximum too.
        row = op.Concat([0.0], op.Reshape(tensor, [-1]), axis=0)
        size = op.Abs(row)
        size = op.Where(op.Less(size, _MASK), size, 0.0)
        parts.append(op.ReduceMax(op.Where(op.IsNaN(row), np.inf, size)))
    for inner_names, peaks in inner:
        # A Loop gives a row for each iteration, of which there may be none.
        width = len(inner_names)
        rows = op.Concat(np.zeros((1, width)), op.Reshape(peaks, [-1, width]), axis=0)
        parts.append(op.ReduceMax(rows, axes=[0], keepdims=0))
        names += inner_names
    return names, op.Concat([0.0], *parts, axis=0)


def _record_bodies(model: ir.Model, node: ir.Node) -> tuple[list[str], ir.Value]:
    """Give an If or a Loop a last output for its peaks. A branch has zeros in the other's places."""
    recorded = {body: _record(model, body) for body in bodies(node)}
    for body in recorded:
        parts = [peaks if other is body else [0.0] * len(names) for other, (names, peaks) in recorded.items()]
        _add_output(body, Writer(model, body).Concat(*parts, axis=0))
    node.resize_outputs(len(node.outputs) + 1)
    node.outputs[-1].name = f"trtlab/peaks/{node.name}"
    return [name for names, _ in recorded.values() for name in names], node.outputs[-1]


def _add_output(graph: ir.Graph, vector: ir.Value) -> None:
    vector.type, vector.shape = _FLOAT, ir.Shape([None])
    graph.outputs.append(vector)


def _names(values: Sequence[ir.Value | None]) -> list[str]:
    return [value.name for value in values if value is not None and value.name]
