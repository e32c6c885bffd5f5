"""The whole of SOLOv2 as one static ONNX graph."""

import onnx

from helpers.solov2.export.end_to_end import INPUT_NAME as INPUT_NAME
from helpers.solov2.export.end_to_end import OUTPUT_NAMES, EndToEnd, example_input
from helpers.solov2.export.metadata import metadata_props
from helpers.solov2.export.rewrites import rewritten
from helpers.solov2.export.tracing import trace
from helpers.solov2.export.winograd import with_winograd
from helpers.solov2.model.config import DEFAULT_SIZE, Size
from helpers.solov2.model.network import SOLOv2


def export_solov2(model: SOLOv2, size: Size = DEFAULT_SIZE, batch: int = 1) -> onnx.ModelProto:
    """`size` is a square's side, or a height and a width. The class names and threshold go in as metadata."""
    example = example_input(size, batch)
    graph = trace(EndToEnd(rewritten(model, size), size), example, OUTPUT_NAMES)
    onnx.helper.set_model_props(graph, metadata_props(model))
    return graph


def export_winograd(model: SOLOv2, size: Size, batch: int) -> onnx.ModelProto:
    return with_winograd(export_plain(model, size, batch))


def export_plain(model: SOLOv2, size: Size, batch: int) -> onnx.ModelProto:
    """Without the rewrites, which add arithmetic to save a GPU's kernels."""
    return trace(EndToEnd(model, size), example_input(size, batch), OUTPUT_NAMES)
