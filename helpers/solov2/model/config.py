"""The sizes that make one SOLOv2 differ from another."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, with_config

from helpers.errors import InputError
from helpers.solov2.choices import DEFAULT_SIZE as DEFAULT_SIZE

Shape = tuple[int, int]
"""Height and width."""
Size = int | Shape
"""The network's input: a square, or the rectangle that is left of one when its padding is cut off."""

LARGEST_SIZE = 2048
MASK_STRIDE = 4
SCORE_THRESHOLD = 0.5  # For a model that has none of its own.
# ImageNet's statistics, for RGB from 0 to 255.
PIXEL_MEAN = (123.675, 116.28, 103.53)
PIXEL_STD = (58.395, 57.12, 57.375)
_GridSide = Annotated[int, Field(ge=1, le=512)]


@with_config(ConfigDict(extra="forbid", strict=True))
@dataclass(frozen=True)
class Config:
    """The defaults are those that `trtlab train` starts with. The bounds are checked on reading a file."""

    classes: Annotated[tuple[str, ...], Field(min_length=1)] = ("person",)
    depth: int = 18
    fpn_channels: int = 128
    head_channels: int = 128
    head_convs: Annotated[int, Field(ge=1, le=64)] = 2
    mask_branch_channels: int = 128
    kernel_channels: int = 128
    grids: Annotated[tuple[_GridSide, ...], Field(min_length=5, max_length=5)] = (56, 44, 32, 22, 12)
    norm: Literal["batch", "group"] = "batch"
    """In the head. The paper's is "group", which an engine cannot fold into the convolutions."""
    exhaustive: bool = False
    """Choose the candidates as MMDetection does, from the mask of every cell: slower, but its very result."""


def shape_of(size: Size) -> Shape:
    return size if isinstance(size, tuple) else (size, size)


def check_size(size: int) -> None:
    if size % 32 or not 64 <= size <= LARGEST_SIZE:
        raise InputError(f"The input size is a multiple of 32 from 64 to {LARGEST_SIZE}, not {size}.")


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise InputError(f"The score threshold is from 0 to 1, not {threshold}.")
