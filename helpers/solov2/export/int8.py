"""SOLOv2 in INT8, for ONNX Runtime on a CPU."""

from collections.abc import Iterator
from itertools import islice

import onnx
import torch

from helpers.assets import DEMO_VIDEO
from helpers.graphs.precision.quantization import quantize
from helpers.runner import Tensors
from helpers.solov2.export.graph import INPUT_NAME, export_plain
from helpers.solov2.model.config import Size, shape_of
from helpers.solov2.model.geometry import letterbox
from helpers.solov2.model.head import reads_coordinates
from helpers.solov2.model.network import SOLOv2
from helpers.video import read_video

# Scores and kernels decide which cell wins, so their layers are not rounded.
_LAST_LAYERS = ("conv_cls.weight", "conv_kernel.weight")
# A ResNet magnifies the errors of its stem and first stage, so the rounding starts after them.
_FIRST_ROUNDED = "layer2.0.conv1.weight"


def export_int8(model: SOLOv2, size: Size, batch: int) -> onnx.ModelProto:
    graph = export_plain(model, size, batch)
    nodes = list(graph.graph.node)
    decoding = max(index for index, node in enumerate(nodes) if node.op_type == "Relu") + 1
    first = next(index for index, node in enumerate(nodes) if _reads(node, _FIRST_ROUNDED))
    # On the scale of the features beside them, the coordinates would have only a few levels.
    coordinate_readers = [name for name, weight in model.named_parameters() if reads_coordinates(weight)]
    delicate = [node for node in nodes if _reads(node, *_LAST_LAYERS, *coordinate_readers)]
    exact = nodes[:first] + delicate + nodes[decoding:]
    return quantize(
        graph,
        _calibration(size, batch),
        ["Conv", "Relu", "Add", "Resize", "MaxPool"],
        [node.name for node in exact],
        unsigned=True,
        reduce_range=True,  # Without VNNI, a CPU's sums overflow unless the weights have 7 bits.
    )


def _reads(node: onnx.NodeProto, *weights: str) -> bool:
    return any(name.endswith(weights) for name in node.input)


def _calibration(size: Size, batch: int) -> Iterator[Tensors]:
    """Frames of the demo clip, each a closer view than the last, so that every grid sees people."""
    rows, columns = shape_of(size)
    with read_video(DEMO_VIDEO) as clip:
        for frame, margin in zip(islice(clip, 0, 100, 25), (0, 0.2, 0.3, 0.4), strict=True):
            height, width, _ = frame.pixels.shape
            top, left = round(margin * height), round(margin * width)
            view = torch.tensor(frame.pixels[top : height - top, left : width - left])
            square = letterbox(view, max(rows, columns))
            yield {INPUT_NAME: square[:rows, :columns].repeat(batch, 1, 1, 1)}
