"""From the graph's small masks to the frame's size: boxes, run lengths, and the owner of each pixel.

The full masks are kept only on request, so the memory need not follow the number of instances.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from helpers.solov2.inference.run_lengths import encode_runs
from helpers.solov2.model.config import MASK_STRIDE, Shape
from helpers.solov2.model.geometry import fitted_shape

_PIXELS_AT_ONCE = 2**27  # Bounds the memory of the enlarged probabilities.


class Enlarger:
    """Undoes `letterbox` for probability maps at stride 4.

    Enlarging to the input's size, cutting off the padding and enlarging to the frame's size are all linear,
    so together they are one matrix product along each axis.
    """

    def __init__(self, maps: Shape, frame: Shape, device: torch.device) -> None:
        self.frame = frame
        fitted = fitted_shape(*frame, max(maps) * MASK_STRIDE)
        dtype = torch.half if device.type == "cuda" else torch.float
        self._down, self._across = (
            _resampling(*lengths, device).to(dtype) for lengths in zip(maps, fitted, frame, strict=True)
        )

    def __call__(self, probabilities: Tensor) -> Tensor:
        """Booleans at the frame's size, stored column by column, which is how COCO's run lengths go."""
        # FP16 is finest near 0, so the cut is moved there.
        margins = (probabilities - 0.5).to(self._down.dtype)
        return (self._whole if margins.is_cuda else self._in_windows)(margins).mT

    def _whole(self, margins: Tensor) -> Tensor:
        return (margins @ self._across).mT.contiguous() @ self._down > 0

    def _in_windows(self, margins: Tensor) -> Tensor:
        """The same, only where a positive margin reaches. A GPU would wait to learn where that is."""
        masks = torch.zeros(*margins.shape[:-2], *self.frame[::-1], dtype=torch.bool)
        for margin, mask in zip(margins.flatten(0, -3), masks.flatten(0, -3), strict=True):
            inside = margin > 0
            rows, columns = _reach(self._down, inside.any(1)), _reach(self._across, inside.any(0))
            mask[columns, rows] = (margin @ self._across[:, columns]).T @ self._down[:, rows] > 0
        return masks


def _reach(resampling: Tensor, sources: Tensor) -> slice:
    reached = resampling[sources].any(0).nonzero()
    return slice(int(reached[0]), int(reached[-1]) + 1) if len(reached) else slice(0)


def _resampling(length: int, fitted: int, final: int, device: torch.device) -> Tensor:
    in_input = F.interpolate(torch.eye(length, device=device)[None], length * MASK_STRIDE, mode="linear")
    return F.interpolate(in_input[..., :fitted], final, mode="linear")[0]


def describe_masks(
    picked: Tensor,
    slots: Tensor,
    enlarge: Enlarger,
    runs_a_mask: int = 0,
    with_owners: bool = False,
    out: Tensor | None = None,
) -> dict[str, Tensor]:
    """`slots` is places x frames: the candidate in each place, or -1. `picked` has its small mask.

    `boxes` and `spans` are places x frames too. A span gives a mask's rows in `runs`, and ends at -1 where
    they had too little room. With `runs_a_mask` at 0, no run lengths are made. `out` receives the full masks.
    """
    (places, frames), (height, width) = slots.shape, enlarge.frame
    picked = picked * (slots >= 0)[..., None, None]
    at_once = max(1, _PIXELS_AT_ONCE // (frames * height * width))
    boxes, runs, spans, owners = [], [], [], None
    for first in range(0, places, at_once):
        masks = enlarge(picked[first : first + at_once])
        if out is not None:
            out[first : first + at_once] = masks
        flat = masks.flatten(0, 1)
        boxes.append(mask_boxes(flat))
        if runs_a_mask:
            room = runs_a_mask * len(flat)
            table, rows = encode_runs(flat, room)
            runs.append(table)
            spans.append(torch.where(rows < room, rows + runs_a_mask * frames * first, -1))
        if with_owners:
            these = owners_of(masks, places - first)
            owners = these if owners is None else owners.maximum(these)

    described = {"boxes": torch.cat(boxes).view(places, frames, 4)}
    if runs:
        described |= {"runs": torch.cat(runs), "spans": torch.cat(spans).view(places, frames, 2)}
    return described if owners is None else described | {"owners": owners.contiguous()}


def owners_of(masks: Tensor, first: int) -> Tensor:
    """For masks of places x frames, each pixel's first mask. They count down from `first`, and 0 is none."""
    dtype = torch.uint8 if first < 256 else torch.int16
    numbers = torch.arange(first, first - len(masks), -1, device=masks.device).to(dtype)
    return (masks.mT.view(torch.uint8) * numbers[:, None, None, None]).amax(0).mT


def mask_boxes(masks: Tensor) -> Tensor:
    """N x 4: left, top, width, height. An empty mask has no width."""
    spans = []
    for occupied in (masks.any(dim=1).byte(), masks.any(dim=2).byte()):
        any_pixel, first = occupied.max(1)
        spans.append((first, (occupied.shape[1] - occupied.flip(1).argmax(1) - first) * any_pixel))
    (left, width), (top, height) = spans
    return torch.stack([left, top, width, height], dim=1)
