"""The whole of SOLOv2 as one static graph: bytes of a frame in, instances out."""

from collections.abc import Callable

import onnx
import torch
from torch import Tensor, nn

from helpers.base import cache
from helpers.errors import InputError
from helpers.solov2.export.metadata import metadata_props
from helpers.solov2.export.rewrites import rewritten
from helpers.solov2.export.tracing import trace
from helpers.solov2.export.winograd import with_winograd
from helpers.solov2.model.config import DEFAULT_SIZE, Size, check_size, shape_of
from helpers.solov2.model.decoding import Decoder, candidates_for
from helpers.solov2.model.network import SOLOv2

INPUT_NAME = "image"
OUTPUT_NAMES = ("scores", "labels", "masks")
_LARGEST_BATCH = 64


class EndToEnd(nn.Module):
    """Takes uint8 RGB, batch x H x W x 3: a quarter of the bytes of a float input to copy to the GPU."""

    def __init__(self, model: SOLOv2, size: Size = DEFAULT_SIZE) -> None:
        super().__init__()
        self.model = model
        self.decoder = Decoder(model.config, candidates_for(model.score_threshold), shape_of(size))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # TensorRT can do nothing with uint8 but cast it, so the cast comes first.
        pixels = image.to(self.model.mean.dtype).permute(0, 3, 1, 2)
        return self.decoder(self.model(pixels, in_square=True))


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


def cached_graph(
    model: SOLOv2,
    size: Size,
    batch: int,
    export: Callable[[SOLOv2, Size, int], onnx.ModelProto] = export_solov2,
) -> onnx.ModelProto:
    weights = (tensor.numpy().tobytes() for tensor in model.state_dict().values())
    settings = shape_of(size), batch, candidates_for(model.score_threshold)
    key = cache.made_by_our_code(export.__name__, repr(model.config), str(settings), *weights)
    return onnx.load_from_string(
        cache.load_or_make(key, lambda: export(model, size, batch).SerializeToString())
    )


def example_input(size: Size, batch: int) -> dict[str, Tensor]:
    for side in shape_of(size):
        check_size(side)
    if not 1 <= batch <= _LARGEST_BATCH:
        raise InputError(f"The batch is from 1 to {_LARGEST_BATCH} frames, not {batch}.")
    return {INPUT_NAME: torch.zeros(batch, *shape_of(size), 3, dtype=torch.uint8)}
