"""The SOLOv2 network, from pixels to its raw outputs."""

import torch
from torch import Tensor, nn

from helpers.solov2.model.backbone import ResNet
from helpers.solov2.model.config import PIXEL_MEAN, PIXEL_STD, SCORE_THRESHOLD, Config
from helpers.solov2.model.head import Head, RawOutputs
from helpers.solov2.model.neck import FeaturePyramid


class SOLOv2(nn.Module):
    """Takes RGB from 0 to 255, batch x 3 x H x W. Its parameters have MMDetection's names."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.score_threshold = SCORE_THRESHOLD  # It also sizes the decoding: see `candidates_for`.
        self.backbone = ResNet(config.depth)
        self.neck = FeaturePyramid(self.backbone.channels, config.fpn_channels)
        self.mask_head = Head(config)
        self.register_buffer("mean", torch.tensor(PIXEL_MEAN).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(PIXEL_STD).view(1, 3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor, in_square: bool = False) -> RawOutputs:
        """With `in_square`, a rectangle counts as the top left of a square, as in training.

        Each cell then keeps its size and its coordinates, and the cells outside are left out.
        """
        return self.mask_head(self.neck(self.backbone(self.normalize(pixels))), in_square)

    def normalize(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std
