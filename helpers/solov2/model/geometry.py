"""Fitting a frame into the network's input."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from helpers.solov2.model.config import PIXEL_MEAN, Shape, Size, shape_of

# Each input shape needs its own export and engine, so there are only these, in portrait and landscape.
_PROPORTIONS = (9 / 21, 9 / 16, 3 / 4, 1)


def fitted_shape(height: int, width: int, size: int) -> Shape:
    scale = size / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def rectangle_for(height: int, width: int, long_side: int) -> Shape:
    """The smallest input that holds the frame at the scale that it would have in a square."""
    needed = min(fitted_shape(height, width, long_side))
    sides = (max(64, -(-round(long_side * proportion) // 32) * 32) for proportion in _PROPORTIONS)
    short_side = next(side for side in sides if side >= needed)
    return (short_side, long_side) if height < width else (long_side, short_side)


def letterbox(frames: Tensor, size: Size) -> Tensor:
    """Fit an H x W x 3 uint8 frame, or a batch, into the top left of a square filled with the mean colour.

    Given a height and a width for `size`, return only that much of the square.
    """
    if frames.ndim == 3:
        return letterbox(frames[None], size)[0]
    shape = fitted_shape(frames.shape[1], frames.shape[2], max(shape_of(size)))
    resized = F.interpolate(frames.permute(0, 3, 1, 2).float(), shape, mode="bilinear", antialias=True)
    return padded(resized.round_().permute(0, 2, 3, 1), size, frames.dtype)


def padded(frames: Tensor, size: Size, dtype: torch.dtype = torch.uint8) -> Tensor:
    count, height, width, _ = frames.shape
    images = _mean_colour(dtype, frames.device).repeat(count, *shape_of(size), 1)
    images[:, :height, :width] = frames
    return images


@cache  # A CUDA graph cannot capture the copy from the host.
def _mean_colour(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(PIXEL_MEAN).round().to(device, dtype)
