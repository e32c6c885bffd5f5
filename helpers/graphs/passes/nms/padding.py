"""Following a result of variable length through the nodes that read it, to blank its padding at the end."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from helpers.graphs.io.editing import real_inputs
from helpers.graphs.io.node_writer import Writer, take_over
from helpers.graphs.shapes.tracing import Dims, Trace, declared, forget_inner_shapes

LENGTHS = (2, 3)  # Short enough to pass a Slice such as [:100] whole.
_ALONG_AN_AXIS = {"TopK": -1, "Softmax": -1, "LogSoftmax": -1, "CumSum": 0}


class Rows:
    """Which tensors have one row for each row of `source`, found by tracing with two numbers of rows."""

    def __init__(self, model: ir.Model, source: ir.Value) -> None:
        self._model, self._source = model, source
        self._traces = [trace_example(model, {source: (length, 3)}) for length in LENGTHS]
        self._axes, later = {source: 0}, {source}
        self.mixers: list[ir.Node] = []
        """Nodes whose result can depend on the padding."""
        for node in model.graph:
            if not later.isdisjoint(node.inputs):
                later.update(node.outputs)
                self._follow(node)
        counted = [v for v in model.graph.outputs if v in later and v not in self._axes]
        self.mixers = self.mixers or [maker for value in counted if (maker := value.producer())]

    def _follow(self, node: ir.Node) -> None:
        axes = {value: axis for value in node.outputs if (axis := row_axis(self._traces, value)) is not None}
        arriving = [self._axes[value] for value in node.inputs if value in self._axes]
        reads_rows = arriving and node.op_type not in ("Shape", "Size")
        if reads_rows and (not axes or runs_along(self._traces[0], node, arriving[0])):
            self.mixers.append(node)
        self._axes |= axes

    def blank_padding(self, source: ir.Value, count: ir.Value) -> dict[str, int]:
        """`source` has replaced the first, and has `count` real rows. Return each padded output's axis."""
        graph, padded = self._model.graph, {}
        for node in self.mixers:  # A row of zeros adds nothing to a sum, and loses to any score.
            for index, value in enumerate(node.inputs):
                dtype = self._traces[0][value].dtype
                if value in self._axes and dtype is not None and dtype.is_floating_point():
                    op = Writer(self._model, node)
                    node.replace_input_with(index, self._blanked(op, value, value, count))
        for output in list(graph.outputs):
            if (traced := self._source if output is source else output) in self._axes:
                op = Writer(self._model, graph)
                take_over(output, blanked := self._blanked(op, output, traced, count), op)
                padded[blanked] = self._axes[traced]
        forget_inner_shapes(graph)
        trace = Trace(self._model).finish()
        for value, axis in padded.items():
            value.shape = ir.Shape(_with_length(value, axis, trace[value].dims))
        return {value.name or "": axis for value, axis in padded.items()}

    def _blanked(self, op: Writer, value: ir.Value, traced: ir.Value, count: ir.Value) -> ir.Value:
        known, axis = self._traces[0][traced], self._axes[traced]
        assert known.dtype is not None and known.dims is not None
        real = op.Less(op.count_to(op.size(value, axis)), count)
        real = op.Reshape(real, [-1] + [1] * (len(known.dims) - axis - 1))
        if known.dtype == ir.DataType.BOOL:
            return op.And(real, value)
        is_index = known.dtype.is_integer() and known.dtype.is_signed()
        return op.Where(real, value, np.array(-1 if is_index else 0, known.dtype.numpy()))


def runs_along(trace: Trace, node: ir.Node, axis: int) -> bool:
    rank = len(trace[node.inputs[0]].dims or (None,))
    default = _ALONG_AN_AXIS.get(node.op_type)
    return default is not None and node.attributes.get_int("axis", default) % rank == axis


def row_axis(traces: Sequence[Trace], value: ir.Value | None) -> int | None:
    """The axis that is as long as the rows, given a trace for each of `LENGTHS`."""
    sizes = list(zip(*(trace[value].dims or () for trace in traces), strict=False))
    return sizes.index(LENGTHS) if sizes.count(LENGTHS) == 1 else None


def trace_example(model: ir.Model, rows: Mapping[ir.Value, Dims]) -> Trace:
    """At some input shapes. `rows` has the shapes of int64 tensors whose size the data decides."""
    shapes = dict(rows)
    for value in rows:
        value.dtype = ir.DataType.INT64
    for value in real_inputs(model.graph):
        if dims := declared(value):
            shapes[value] = tuple(n if isinstance(n, int) else 224 if a else 1 for a, n in enumerate(dims))
    return Trace(model, shapes).finish()


def _with_length(value: ir.Value, axis: int, traced: Dims | None) -> Dims:
    dims = list(declared(value) or traced or [None] * (axis + 1))
    length = traced[axis] if traced else None
    dims[axis] = length if isinstance(length, int) else f"{value.name}_rows"
    return tuple(dims)
