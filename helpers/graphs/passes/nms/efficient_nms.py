"""EfficientNMS_TRT is a plugin of full TensorRT. TensorRT for RTX and ONNX Runtime do not have it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from helpers.graphs.io.node_writer import Writer, substitute
from helpers.graphs.passes.fault import Context, Fault, names_of
from helpers.graphs.passes.nms.suppression import (
    INT32,
    LOOP_CAVEAT,
    MOST_UNROLLED,
    columns,
    from_centres,
    suppress,
    unflipped,
)
from helpers.graphs.shapes.tracing import Trace, declared

_FLOAT = ir.DataType.FLOAT
_DEFAULTS = {
    "score_threshold": 0.5,
    "iou_threshold": 0.5,
    "max_output_boxes": 100,
    "background_class": -1,
    "score_activation": 0,
    "class_agnostic": 0,
    "box_coding": 0,
}


def fix_efficient_nms(model: ir.Model, context: Context) -> Iterator[Fault]:
    """Replace EfficientNMS_TRT with standard operators."""
    for node in [node for node in model.graph.all_nodes() if node.op_type == "EfficientNMS_TRT"]:
        assert node.graph is not None
        scores = Trace(model).finish()[node.inputs[1]]
        dtype, settings = scores.dtype or _FLOAT, _settings(node)
        results = _detections(Writer(model, node, full_precision=True), node.inputs, settings, dtype)
        most, traced = settings["max_output_boxes"], (scores.dims or (None,))[0]
        kinds = (INT32, [1]), (dtype, [most, 4]), (dtype, [most]), (INT32, [most])
        for old, new, (kind, dims) in zip(node.outputs, results, kinds, strict=False):
            batch = traced or (declared(old) or (None,))[0]
            old.type, old.shape = ir.TensorType(kind), ir.Shape([batch, *dims])
            substitute(old, new)
        node.graph.remove(node, safe=True)
        yield Fault(
            "efficient-nms",
            names_of([node]),
            f"EfficientNMS_TRT at {node.name!r} is a plugin that only full TensorRT has.",
            f"It is now made of standard operators, with the same outputs: a count, and {most} boxes, scores "
            "and classes, padded with 0.",
            "The plugin looks only at an image's few thousand best scores. This graph looks at all, so it "
            "can keep more boxes where more than that pass the threshold."
            + (f" {LOOP_CAVEAT}" if most > MOST_UNROLLED else ""),
        )


def _settings(node: ir.Node) -> dict[str, Any]:
    # Some YOLO exporters write each as a list of one.
    given = {name: np.ravel(a.value)[0] for name, a in node.attributes.items() if name in _DEFAULTS}
    return {name: type(default)(given.get(name, default)) for name, default in _DEFAULTS.items()}


def _detections(
    op: Writer, inputs: Sequence[ir.Value | None], settings: dict[str, Any], dtype: ir.DataType
) -> list[ir.Value]:
    boxes, scores, *anchors = (op.Cast(value, to=_FLOAT) for value in inputs if value is not None)
    shape, classes = op.Shape(scores), op.count_to(op.size(scores, 2))
    # Each pair of a box and a class is a candidate of its own.
    corners = [op.Reshape(op.Expand(side, shape), [0, -1]) for side in _corners(op, boxes, anchors, settings)]
    labels = op.Reshape(op.Expand(classes, op.Slice(shape, [1], [3])), [-1])
    scores = op.Reshape(scores, [0, 1, -1])
    least = settings["score_threshold"]
    if settings["score_activation"]:  # The logits are ranked, because large ones all round to a score of 1.
        least = -np.inf if least <= 0 else np.inf if least >= 1 else np.log(least / (1 - least))
    wanted = op.Not(op.Equal(labels, np.int32(settings["background_class"])))
    kept = suppress(
        op,
        unflipped(op, corners),
        scores,
        op.And(op.at_least(scores, least), wanted),
        too_close=lambda overlap: op.at_least(overlap, settings["iou_threshold"]),
        slots=op.tensor([settings["max_output_boxes"]]),
        most=settings["max_output_boxes"],
        labels=None if settings["class_agnostic"] else labels,
    )
    kept = op.Squeeze(kept, axes=[1])
    real = op.Greater(kept, np.int32(-1))
    places = op.Where(real, kept, np.int32(0))
    best = op.GatherElements(op.Squeeze(scores, axes=[1]), places, axis=1)
    sides = [op.Where(real, op.GatherElements(side, places, axis=1), 0.0) for side in corners]
    return [
        op.ReduceSum(op.Cast(real, to=INT32), axes=[1]),
        op.Cast(op.Concat(*(op.Unsqueeze(side, axes=[2]) for side in sides), axis=2), to=dtype),
        op.Cast(op.Where(real, op.Sigmoid(best) if settings["score_activation"] else best, 0.0), to=dtype),
        op.Where(real, op.Gather(labels, places), np.int32(0)),
    ]


def _corners(
    op: Writer, boxes: ir.Value, anchors: list[ir.Value], settings: dict[str, Any]
) -> list[ir.Value]:
    """Four of [batch, boxes, 1 or classes]. With anchors, `boxes` are corrections to them."""
    box, *anchor = (columns(op, op.Reshape(value, [0, 0, -1, 4])) for value in (boxes, *anchors))
    if not settings["box_coding"]:
        return list(map(op.Add, unflipped(op, box), unflipped(op, anchor[0]))) if anchor else box
    if anchor:
        centres = [op.Add(op.Mul(box[a], anchor[0][a + 2]), anchor[0][a]) for a in (0, 1)]
        box = [*centres, *(op.Mul(op.Exp(box[a]), anchor[0][a]) for a in (2, 3))]
    return from_centres(op, box)
