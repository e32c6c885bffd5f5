"""A video's frames, several to a tensor."""

from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction
from functools import cache
from itertools import groupby, islice
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from helpers.base.background import side_by_side
from helpers.video.reading import Picture, VideoReader
from helpers.video.yuv import Coding, coding_of, copy_planes


class Batch(NamedTuple):
    times: list[Fraction]
    pixels: Tensor
    coding: Coding | None
    """None for RGB."""

    @property
    def frame_shape(self) -> tuple[int, int]:
        _, rows, width, *_ = self.pixels.shape
        return rows * 2 // 3 if self.coding else rows, width


@cache  # PyTorch keeps memory for each stream that it meets.
def frame_stream(device: torch.device) -> torch.cuda.Stream:
    """On which frames reach the GPU while the network runs."""
    return torch.cuda.Stream(device, priority=-1)


def in_batches(
    pictures: Iterable[Picture], video: VideoReader, size: int, *, yuv: bool, pinned: bool, copiers: int = 0
) -> Generator[Batch, None, None]:
    """With `yuv`, pictures that `to_rgb` can convert stay as the decoder gave them.

    With `copiers`, so many threads put the batches together, and the decoder reads ahead.
    """
    converting = Lock()  # A video has one reformatter.

    def coding_if_kept(picture: Picture) -> Coding | None:
        return coding_of(picture.decoded) if yuv and video.is_as_shown(picture.decoded) else None

    def groups() -> Iterator[tuple[Coding | None, list[Picture]]]:
        for coding, alike in groupby(pictures, coding_if_kept):
            while group := list(islice(alike, size)):
                yield coding, group

    def buffer(*shape: int) -> Tensor:
        # PyTorch keeps freed pinned memory for reuse, so only the first few batches wait for it.
        return torch.empty(shape, dtype=torch.uint8, pin_memory=pinned)

    def copied(coded_group: tuple[Coding | None, list[Picture]]) -> Batch:
        coding, group = coded_group
        decoded = [picture.decoded for picture in group]
        if coding:
            pixels = buffer(len(group), decoded[0].height * 3 // 2, decoded[0].width)
            for frame, place in zip(decoded, pixels.numpy(), strict=True):
                copy_planes(frame, place)
        else:
            with converting:
                frames = [video.as_rgb(frame) for frame in decoded]
            pixels = buffer(len(group), *frames[0].shape)
            np.stack(frames, out=pixels.numpy())
        return Batch([picture.time for picture in group], pixels, coding)

    yield from side_by_side(copied, groups(), copiers) if copiers else map(copied, groups())
