"""`boxes[scores > threshold]` in front of NMS exports as NonZero, whose size also depends on the data.

It is given its largest size: the real entries first, and then copies of the first, which change no maximum.
NMS is told how many are real.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from helpers.graphs.io.node_writer import Writer
from helpers.graphs.passes.nms.padding import LENGTHS, row_axis, runs_along, trace_example
from helpers.graphs.passes.nms.suppression import INT32
from helpers.graphs.shapes.tracing import forget_inner_shapes

_BLIND_TO_COPIES = {"Shape", "Size", "ReduceMax", "ReduceMin"}


def widen_filter(model: ir.Model, nms: ir.Node) -> tuple[list[ir.Node], ir.Value | None]:
    """The NonZero nodes that chose this node's boxes and are now gone, and the count of real boxes."""
    for mask in dict.fromkeys(node.inputs[0] for node in model.graph if node.op_type == "NonZero"):
        assert mask is not None
        filters = [node for node in model.graph if node.op_type == "NonZero" and node.inputs[0] is mask]
        dims = trace_example(model, {})[mask].dims
        if dims and _only_feeds(model, nms, filters, len(dims)):
            indices, count = _all_places(Writer(model, filters[0]), mask, len(dims))
            for node in filters:
                node.outputs[0].replace_all_uses_with(indices)
                model.graph.remove(node, safe=True)
            forget_inner_shapes(model.graph)
            return filters, count
    return [], None


def _only_feeds(model: ir.Model, nms: ir.Node, filters: Sequence[ir.Node], rank: int) -> bool:
    """Whether the chosen rows reach NMS in their order, and nothing else could notice more of them."""
    traces = [trace_example(model, {node.outputs[0]: (rank, n) for node in filters}) for n in LENGTHS]

    def notices(node: ir.Node) -> bool:
        axes = [axis for value in node.inputs if (axis := row_axis(traces, value)) is not None]
        if not axes or node is nms or node.op_type in _BLIND_TO_COPIES:
            return False
        if row_axis(traces, node.outputs[0]) is not None:
            return runs_along(traces[0], node, axes[0])
        # What NMS has kept is then looked up among the rows.
        return not (node.op_type.startswith("Gather") and traces[0][node.inputs[1]].content is None)

    return (
        row_axis(traces, nms.inputs[1]) == 2
        and all(row_axis(traces, value) is None for value in model.graph.outputs)
        and not any(map(notices, model.graph.all_nodes()))
    )


def _all_places(op: Writer, mask: ir.Value, rank: int) -> tuple[ir.Value, ir.Value]:
    chosen = op.Reshape(op.Cast(mask, to=ir.DataType.BOOL), [-1])
    ones, total = op.Cast(chosen, to=INT32), op.size(chosen, 0)
    count, numbers = op.ReduceSum(ones, axes=[0]), op.count_to(total)
    slots = op.Sub(op.Cast(op.CumSum(ones, 0), to=ir.DataType.INT64), 1)
    slots = op.Reshape(op.Where(chosen, slots, total), [-1, 1])  # A spare slot takes the rest.
    packed = op.Slice(op.ScatterND(op.Expand(np.int32(0), op.Add(total, 1)), slots, numbers), [0], total, [0])
    flat = op.Cast(op.Where(op.Less(numbers, count), packed, op.Gather(packed, [0])), to=ir.DataType.INT64)
    coordinates = []
    for axis in range(rank - 1, 0, -1):
        outer = op.Div(flat, size := op.size(mask, axis))
        coordinates.append(op.Sub(flat, op.Mul(outer, size)))
        flat = outer
    rows = [op.Reshape(row, [1, -1]) for row in (flat, *reversed(coordinates))]
    return op.Concat(*rows, axis=0), count
