"""Between a codec's YUV and a network's RGB, on any device.

A frame in yuv420p is H*3/2 x W bytes: luma for each pixel, then two planes of chroma, with a value for
each 2x2 pixels. That is half the bytes of RGB to copy, and a GPU converts it far sooner than FFmpeg can.
"""

from typing import NamedTuple

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange
from torch import Tensor
from torch.nn import functional as F

# The shares of red and blue in luma, by FFmpeg's number for the standard. 2 is "not stated".
_BT601, _BT709 = (0.299, 0.114), (0.2126, 0.0722)
_SHARES = {1: _BT709, 2: _BT601, 5: _BT601, 6: _BT601}


class Coding(NamedTuple):
    """What a frame's YUV numbers mean."""

    shares: tuple[float, float] = _BT709
    full_range: bool = False
    interleaved: bool = False
    """NV12, in which the two planes of chroma take turns byte by byte."""

    def from_rgb(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the offset in yuv = matrix @ rgb + offset."""
        red, blue = self.shares
        y = np.array([red, 1 - red - blue, blue])
        u, v = ((0, 0, 1) - y) / (2 - 2 * blue), ((1, 0, 0) - y) / (2 - 2 * red)
        black, spans = (0, (255, 255, 255)) if self.full_range else (16, (219, 224, 224))
        return np.diag(spans) @ [y, u, v] / 255, np.array([black, 128, 128])


def coding_of(picture: av.VideoFrame) -> Coding | None:
    """None unless `to_rgb` can convert the picture."""
    name, is_even = picture.format.name, picture.width % 2 == picture.height % 2 == 0
    if name not in ("yuv420p", "yuvj420p") or not is_even or picture.colorspace not in _SHARES:
        return None
    if picture.planes[0].line_size < 0:  # Stored from the bottom row up.
        return None
    return Coding(_SHARES[picture.colorspace], name == "yuvj420p" or picture.color_range == ColorRange.JPEG)


def copy_planes(picture: av.VideoFrame, out: np.ndarray) -> None:
    """Leaves out the padding at the end of the decoder's rows."""
    pixels = picture.width * picture.height
    flat, starts = out.ravel(), (0, pixels, pixels * 5 // 4)
    for plane, start in zip(picture.planes, starts, strict=True):
        height, width = plane.height, plane.width
        rows = np.frombuffer(plane, np.uint8).reshape(height, -1)  # type: ignore[call-overload]
        flat[start : start + height * width].reshape(height, width)[:] = rows[:, :width]


def to_rgb(frames: Tensor, coding: Coding) -> Tensor:
    """From batch x H*3/2 x W to batch x H x W x 3."""
    matrix, offset = coding.from_rgb()
    inverse = np.linalg.inv(matrix)
    y, u, v = _planes(frames, coding.interleaved)
    colour = [_mix((u, v), row[1:], -row @ offset) for row in inverse]
    blocks = y.unflatten(2, (-1, 2)).unflatten(1, (-1, 2))[..., None]
    rgb = torch.stack(colour, dim=3)[:, :, None, :, None].add(blocks, alpha=inverse[0, 0])
    return rgb.clamp_(0, 255).byte().view(*y.shape, 3)


def to_resized_rgb(frames: Tensor, coding: Coding, shape: tuple[int, int]) -> Tensor:
    """Resizing comes first, so that a large frame is never converted at its own size."""
    matrix, offset = coding.from_rgb()
    planes = tuple(
        F.interpolate(plane[:, None].float(), shape, mode="bilinear", antialias=True)[:, 0]
        for plane in _planes(frames, coding.interleaved)
    )
    colours = [_mix(planes, row, -row @ offset).clamp_(0, 255).byte() for row in np.linalg.inv(matrix)]
    return torch.stack(colours, dim=3)


def to_yuv(frames: Tensor) -> Tensor:
    """The reverse, in the default `Coding`. The sides must be even."""
    count, height, width, _ = frames.shape
    result = frames.new_empty(count, height * 3 // 2, width)
    fine = frames.permute(0, 3, 1, 2)
    coarse = F.avg_pool2d(fine.float(), 2)
    for plane, rgb, *formula in zip(
        _planes(result), (fine, coarse, coarse), *Coding().from_rgb(), strict=True
    ):
        plane.copy_(_mix(rgb.unbind(1), *formula))
    return result


def pixels_as_yuv(pixels: Tensor) -> Tensor:
    """From RGB to YUV along the last axis, in the default `Coding`."""
    planes = [_mix(pixels.unbind(-1), *formula) for formula in zip(*Coding().from_rgb(), strict=True)]
    return torch.stack(planes, dim=-1).byte()


def recoded(frames: Tensor, coding: Coding) -> tuple[Tensor, Tensor]:
    """In the default `Coding`: luma, batch x H x W x 1, and chroma, batch x H/2 x W/2 x 2."""
    y, u, v = _planes(frames, coding.interleaved)
    if coding._replace(interleaved=False) != Coding():
        (theirs, their_offset), (ours, our_offset) = coding.from_rgb(), Coding().from_rgb()
        matrix = ours @ np.linalg.inv(theirs)
        # Grey is grey in every standard, so the new chroma does not depend on the luma.
        shift, u, v = (
            _mix((u, v), row[1:], offset - row @ their_offset)
            for row, offset in zip(matrix, our_offset, strict=True)
        )
        blocks = y.unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
        y = shift[:, :, None, :, None].add(blocks, alpha=matrix[0, 0]).view(y.shape)
        y, u, v = (plane.clamp_(0, 255).byte() for plane in (y, u, v))
    return y[..., None], torch.stack([u, v], dim=3)


def joined(luma: Tensor, chroma: Tensor) -> Tensor:
    """Frames from the two parts that `recoded` gives."""
    count, _, width, _ = luma.shape
    return torch.cat([luma[..., 0], chroma.movedim(3, 1).reshape(count, -1, width)], dim=1)


def _planes(frames: Tensor, interleaved: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    count, height, width = len(frames), frames.shape[1] * 2 // 3, frames.shape[2]
    if interleaved:
        chroma = frames[:, height:].view(count, height // 2, width // 2, 2).movedim(3, 1)
    else:
        chroma = frames[:, height:].view(count, 2, height // 2, width // 2)
    return frames[:, :height], chroma[:, 0], chroma[:, 1]


def _mix(planes: tuple[Tensor, ...], weights: np.ndarray, offset: float) -> Tensor:
    """A weighted sum, plus the half that makes a cast to bytes round."""
    total = torch.full_like(planes[0], offset + 0.5, dtype=torch.float)
    for plane, weight in zip(planes, weights.tolist(), strict=True):
        total.add_(plane, alpha=weight)
    return total
