"""Drawing instances on frames: the host plans it, and the device paints in steps of fixed shape."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from helpers.solov2.inference.instances import Instances
from helpers.solov2.inference.masks import owners_of
from helpers.solov2.model.config import Shape
from helpers.solov2.pipeline.captions import Layout, caption_text, largest_caption, lettering
from helpers.video.yuv import Coding, joined, pixels_as_yuv, recoded

_GOLDEN_TURN = 0.618034  # Hues this far apart stay distinct however many there are.


class Detection(NamedTuple):
    """An instance without its mask."""

    rank: int
    """Its place among its frame's masks."""
    label: str
    score: float
    box: list[int]
    track: int | None
    """None in a still image."""


def draw_instances(
    frame: np.ndarray, instances: Instances, identities: Sequence[int] | None = None
) -> np.ndarray:
    """Return a new frame. An instance's colour follows its identity, which by default is its rank."""
    if not (count := len(instances)):
        return frame.copy()
    tracks = range(count) if identities is None or not len(identities) else identities
    facts = zip(instances.labels, instances.scores, instances.boxes.tolist(), tracks, strict=True)
    seen = [Detection(rank, *fact) for rank, fact in enumerate(facts)]
    shape, device = (frame.shape[0], frame.shape[1]), instances.masks.device
    plan = plan_drawing([seen], count, shape, largest_caption(instances.labels, shape))
    drawn = paint(
        torch.tensor(np.ascontiguousarray(frame[None]), device=device),
        owners_of(instances.masks[:, None], count),
        **{name: torch.from_numpy(array).to(device) for name, array in plan.items()},
    )
    return drawn[0].cpu().numpy()


def plan_drawing(
    frames: Sequence[Sequence[Detection]], places: int, shape: Shape, caption: Shape
) -> dict[str, np.ndarray]:
    """The arguments of `paint`, for each frame and each number that `owners_of` gives."""
    colours = np.zeros((len(frames), places + 1, 3), np.uint8)
    letterings = np.zeros((len(frames), places + 1, *caption), np.uint8)
    spots = np.zeros((len(frames), places + 1, 3), np.int64)
    for frame, detections in enumerate(frames):
        layout = Layout(shape)
        for number, (rank, label, score, box, track) in enumerate(detections):
            owner = frame, places - rank
            colours[owner] = _colour(number if track is None else track)
            letters = lettering(caption_text(label, score), shape)[:, : caption[1]]
            rows, columns = letters.shape
            if corner := layout.place(box, rows, columns):
                letterings[owner][:, :columns] = letters
                spots[owner] = *corner, columns
    return {"colours": colours, "letterings": letterings, "spots": spots}


def paint(frames: Tensor, owners: Tensor, colours: Tensor, letterings: Tensor, spots: Tensor) -> Tensor:
    """Tint, outline and caption. `spots` has each caption's left, top and width."""
    tinted = _tinted(frames, owners, _halves(owners), colours)
    return _captioned(tinted, _captions(letterings, colours), spots)


def paint_yuv(
    frames: Tensor, coding: Coding, owners: Tensor, colours: Tensor, letterings: Tensor, spots: Tensor
) -> Tensor:
    """The same from YUV to the default `Coding`, on half the bytes and with no way through RGB."""
    (luma, chroma), halves = recoded(frames, coding), _halves(owners)
    colours, captions = pixels_as_yuv(colours), pixels_as_yuv(_captions(letterings, colours))
    luma = _tinted(luma, owners, halves, colours[..., :1])

    # A block of 2x2 pixels has one colour, which moves towards its first mask's by the mean of their shares.
    first = _coloured(reduce(torch.maximum, _corners(owners)), colours[..., 1:])
    share = reduce(torch.add, _corners(halves))[..., None] / 8
    chroma = chroma.float().lerp_(first.float(), share).round_().byte()
    blocks = reduce(torch.add, _corners(captions[..., 1:].short().movedim(4, 0))).movedim(0, 4)
    return joined(
        _captioned(luma, captions[..., :1], spots),
        _captioned(chroma, ((blocks + 2) // 4).byte(), spots // 2),
    )


def _corners(pictures: Tensor) -> list[Tensor]:
    return [pictures[..., row::2, column::2] for row in (0, 1) for column in (0, 1)]


def _halves(owners: Tensor) -> Tensor:
    """How much of its owner's colour a pixel takes: none, one half inside a mask, and two on its outline."""
    outline = torch.zeros_like(owners, dtype=torch.bool)
    for axis in (1, 2):
        edge = owners != owners.roll(1, axis)
        outline |= edge | edge.roll(-1, axis)
    return (owners > 0).view(torch.uint8) << outline.view(torch.uint8)


def _coloured(owners: Tensor, colours: Tensor) -> Tensor:
    numbers = torch.arange(len(owners), device=owners.device, dtype=torch.int32)[:, None, None]
    return colours.flatten(0, 1)[owners + numbers * colours.shape[1]]


def _tinted(frames: Tensor, owners: Tensor, halves: Tensor, colours: Tensor) -> Tensor:
    return (_all_tinted if frames.is_cuda else _owned_tinted)(frames, owners, halves, colours)


def _all_tinted(frames: Tensor, owners: Tensor, halves: Tensor, colours: Tensor) -> Tensor:
    return _blended(frames, _coloured(owners, colours), halves[..., None])


def _owned_tinted(frames: Tensor, owners: Tensor, halves: Tensor, colours: Tensor) -> Tensor:
    """The same, from the pixels of masks alone. A GPU would wait to learn which those are."""
    owned, tinted = owners.nonzero(as_tuple=True), frames.clone()
    tinted[owned] = _blended(frames[owned], colours[owned[0], owners[owned].long()], halves[owned][:, None])
    return tinted


def _blended(frames: Tensor, colour: Tensor, halves: Tensor) -> Tensor:
    return torch.where(halves == 2, colour, torch.where(halves == 1, (frames >> 1) + (colour >> 1), frames))


def _captions(letterings: Tensor, colours: Tensor) -> Tensor:
    return letterings[..., None].minimum(colours[:, :, None, None])


def _captioned(frames: Tensor, captions: Tensor, spots: Tensor) -> Tensor:
    (count, height, width, channels), device = frames.shape, frames.device
    # One spare pixel at the end takes the parts of `captions` that hold no caption.
    pixels = torch.cat([frames.flatten(0, 2), frames.new_empty(1, channels)])
    left, top, columns = spots[..., None, None].unbind(2)
    numbers, down, across = (torch.arange(n, device=device) for n in (count, *captions.shape[2:4]))
    targets = (numbers[:, None, None, None] * height + top + down[:, None]) * width + left + across
    pixels[torch.where(across < columns, targets, len(pixels) - 1)] = captions
    return pixels[:-1].view(frames.shape)


@lru_cache(maxsize=1024)
def _colour(identity: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(identity * _GOLDEN_TURN % 1, 0.7, 1))
