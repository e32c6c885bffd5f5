"""Exact rewrites for export. A GPU's fastest convolutions take channels in eights.

SOLOv2 has two kinds that do not: the first, on three colours, and those that also read two coordinates.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from helpers.solov2.export.packing import PackedHead
from helpers.solov2.model.config import Size, shape_of
from helpers.solov2.model.head import Block
from helpers.solov2.model.network import SOLOv2


class _TiledStem(nn.Module):
    """The 7x7 convolution of stride 2, as a 4x4 one over tiles of 2x2 pixels.

    A fourth colour, whose weights are zero, gives a tile 16 channels.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.pixel_unshuffle(F.pad(conv.weight, (1, 0, 1, 0, 0, 1)), 2))
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        tiles = F.pixel_unshuffle(torch.cat([x, x[:, :1]], dim=1), 2)
        return F.conv2d(F.pad(tiles, (2, 1, 2, 1)), self.weight, self.bias)


class _FixedCoordinates(nn.Module):
    """At a fixed size, what the coordinates add to a convolution is a constant. The first call finds it."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block
        self.weights, self.offsets = nn.ParameterDict(), nn.ParameterDict()

    def forward(self, x: Tensor, level: int = 0, coordinates: Tensor | None = None) -> Tensor:
        conv, norm, key = self.block.conv, self.block.norm(level), str(level)
        if key not in self.weights:
            assert coordinates is not None
            if isinstance(norm, nn.BatchNorm2d):
                conv = nn.utils.fuse_conv_bn_eval(conv, norm)
            self.weights[key] = conv.weight[:, :-2].clone()
            self.offsets[key] = F.conv2d(coordinates, conv.weight[:, -2:], conv.bias, padding=1)
        x = F.conv2d(x, self.weights[key], padding=1) + self.offsets[key]
        return F.relu(x if isinstance(norm, nn.BatchNorm2d) else norm(x))


@torch.no_grad()
def rewritten(model: SOLOv2, size: Size) -> SOLOv2:
    """A copy that computes the same, on inputs of this size only, taken as `in_square`."""
    model = copy.deepcopy(model).eval()
    backbone, head = model.backbone, model.mask_head
    backbone.add_module("conv1", _TiledStem(nn.utils.fuse_conv_bn_eval(backbone.conv1, backbone.bn1)))
    backbone.add_module("bn1", nn.Identity())
    _fix_coordinates(head.mask_feature_head.convs_all_levels[-1])
    shapes = [[-(-side // stride) for side in shape_of(size)] for stride in (4, 8, 16, 32, 64)]
    pyramid = [model.mean.new_zeros(1, model.config.fpn_channels, *shape) for shape in shapes]
    if model.config.norm == "batch":
        model.add_module("mask_head", PackedHead(head, pyramid))
    else:  # Group normalization needs each grid's own statistics.
        _fix_coordinates(head.kernel_convs)
    model.mask_head(pyramid, in_square=True)
    return model


def _fix_coordinates(blocks: nn.Module) -> None:
    name, first = next(blocks.named_children())
    assert isinstance(first, Block)
    blocks.add_module(name, _FixedCoordinates(first))
