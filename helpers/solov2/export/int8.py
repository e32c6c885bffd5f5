"""SOLOv2 in INT8, for ONNX Runtime on a CPU."""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
import onnx
import torch

from helpers.assets import DEMO_VIDEO, PERSON_RANGES
from helpers.sessions.session import create_session
from helpers.solov2.export.graph import INPUT_NAME, export_plain
from helpers.solov2.export.live_candidates import skip_dropped_candidates
from helpers.solov2.export.quantizing import Quantizer, Range, layers_of
from helpers.solov2.model.config import Size, shape_of
from helpers.solov2.model.geometry import letterbox
from helpers.solov2.model.network import SOLOv2
from helpers.video import read_video

# A ResNet magnifies the errors of its stem and first stage. The scores decide which cell wins.
_EXACT = ("backbone.conv1", "backbone.layer1.", "mask_head.conv_cls")
_IMAGES_IN_RANGE = 0.9  # One unusual image should not make the steps coarse for all.


def export_int8(model: SOLOv2, size: Size, batch: int) -> onnx.ModelProto:
    """The shipped weights come with their ranges. Others are calibrated on the demo clip."""
    graph = export_plain(model, size, batch)
    shipped = json.loads(PERSON_RANGES.read_bytes())
    if shipped["weights"] == checksum(model):
        ranges = shipped["ranges"]
    else:
        ranges = calibrate(model, size, _demo_views(size))
    if not model.config.exhaustive:
        skip_dropped_candidates(graph.graph)
    return _quantized(graph, lambda name, _: ranges[name])


def checksum(model: SOLOv2) -> int:
    total = 0
    for tensor in model.state_dict().values():
        total = zlib.crc32(tensor.contiguous().numpy().data, total)
    return total


def calibrate(model: SOLOv2, size: Size, images: Iterable[torch.Tensor]) -> dict[str, Range]:
    """The ranges that `export_int8` needs, at any size. The images are as `letterbox` gives them."""
    graph, tensors = export_plain(model, size, 1), {}

    def note(name: str, tensor: str) -> Range:
        tensors[name] = tensor
        return 0, 1

    _quantized(graph, note)
    ends = {f"{name} {end}": (end, tensors[name]) for name in tensors for end in ("ReduceMin", "ReduceMax")}
    for output, (operator, tensor) in ends.items():
        graph.graph.node.append(onnx.helper.make_node(operator, [tensor], [output], keepdims=0))
        graph.graph.output.add(name=output)
    session = create_session(graph)
    runs = np.array([session.run(list(ends), {INPUT_NAME: image[None].numpy()}) for image in images])
    lows = np.quantile(runs[:, 0::2], 1 - _IMAGES_IN_RANGE, axis=0).tolist()
    highs = np.quantile(runs[:, 1::2], _IMAGES_IN_RANGE, axis=0).tolist()
    return dict(zip(tensors, zip(lows, highs, strict=True), strict=True))


def _quantized(graph: onnx.ModelProto, range_of: Callable[[str, str], Range]) -> onnx.ModelProto:
    quantizer = Quantizer(graph, range_of)
    for layer in layers_of(graph.graph):
        quantizer.add(layer, quantized=not layer.name.startswith(_EXACT))
    return quantizer.finish()


def _demo_views(size: Size) -> Iterator[torch.Tensor]:
    """Frames of the demo clip, each a closer view than the last, so that every grid sees people."""
    rows, columns = shape_of(size)
    with read_video(DEMO_VIDEO) as clip:
        for frame, margin in zip(islice(clip, 0, 100, 25), (0, 0.2, 0.3, 0.4), strict=True):
            height, width, _ = frame.pixels.shape
            top, left = round(margin * height), round(margin * width)
            view = torch.tensor(frame.pixels[top : height - top, left : width - left])
            yield letterbox(view, max(rows, columns))[:rows, :columns]
