"""The whole of SOLOv2 as one module with static shapes: bytes of a frame in, instances out."""

import torch
from torch import Tensor, nn

from helpers.errors import InputError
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


def example_input(size: Size, batch: int) -> dict[str, Tensor]:
    for side in shape_of(size):
        check_size(side)
    if not 1 <= batch <= _LARGEST_BATCH:
        raise InputError(f"The batch is from 1 to {_LARGEST_BATCH} frames, not {batch}.")
    return {INPUT_NAME: torch.zeros(batch, *shape_of(size), 3, dtype=torch.uint8)}
