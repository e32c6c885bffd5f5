"""Which cell of which grid answers for which instance."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from helpers.solov2.model.config import MASK_STRIDE
from helpers.solov2.training.augmentation import OWNER_STRIDE, Scenes
from helpers.solov2.training.data import CROWD

_MOST_INSTANCES = 64
_SMALLEST_AREA = 2  # In mask pixels.
_CENTRE_REGION = 0.2
# For each grid, the instances that it learns, by the square root of their box's area in pixels.
_SCALE_RANGES = ((0, 64), (32, 128), (64, 256), (128, 512), (256, float("inf")))


class Targets(NamedTuple):
    masks: Tensor
    """B x instances x h x w: how many of a mask pixel's four quarters the instance covers.

    Places that no cell points to hold nothing of meaning.
    """
    labels: Tensor
    """B x instances."""
    instance_of: Tensor
    """B x cells: an index into the instances, or -1 for background."""
    ignored: Tensor
    """B x cells: those over a crowd or over an instance that was left out."""


def make_targets(scenes: Scenes, grids: Sequence[int]) -> Targets:
    owners = scenes.owners
    numbers = owners.clamp(min=0).flatten(1)
    # Background adds nothing, and is spread over the bins so that the additions do not queue on one.
    bins = torch.where(
        numbers > 0, numbers, torch.arange(numbers.shape[1], device=owners.device) % scenes.labels.shape[1]
    )
    counts = torch.zeros_like(scenes.labels, dtype=torch.float).scatter_add_(1, bins, (numbers > 0).float())
    counts, chosen = counts.topk(min(_MOST_INSTANCES, counts.shape[1]))
    areas = counts / (MASK_STRIDE // OWNER_STRIDE) ** 2
    present = areas >= _SMALLEST_AREA

    quarters = (owners[:, None, row::2, column::2] for row in (0, 1) for column in (0, 1))
    first, *others = ((quarter == chosen[..., None, None]).byte() for quarter in quarters)
    masks = sum(others, start=first)

    centre_x, width = _centre_and_length(masks.sum(2, dtype=torch.int16))
    centre_y, height = _centre_and_length(masks.sum(3, dtype=torch.int16))
    scale = (width * height).sqrt() * masks.shape[-1] * MASK_STRIDE
    claims, under_cells = [], []
    for side, (smallest, largest) in zip(grids, _SCALE_RANGES, strict=True):
        fits = present & (scale >= smallest) & (scale <= largest)
        rows, columns = _centre_cells(centre_y, height, side), _centre_cells(centre_x, width, side)
        claims.append((fits[..., None, None] & rows[..., None] & columns[..., None, :]).flatten(2))
        middles = ((torch.arange(side, device=owners.device) + 0.5) * owners.shape[-1] / side).long()
        under_cells.append(owners[:, middles][:, :, middles].flatten(1))

    # The instances are sorted by area, so the highest index gives a disputed cell to the smallest.
    indices = torch.arange(chosen.shape[1], device=owners.device)[:, None]
    instance_of = torch.where(torch.cat(claims, dim=2), indices, -1).amax(1)
    under = torch.cat(under_cells, dim=1)
    known = ((under[:, None] == chosen[..., None]) & present[..., None]).any(1)
    ignored = (instance_of < 0) & ((under == CROWD) | ((under > 0) & ~known))
    return Targets(masks, scenes.labels.gather(1, chosen), instance_of, ignored)


def _centre_and_length(profile: Tensor) -> tuple[Tensor, Tensor]:
    """A mask's centre of mass and its length along one axis, as fractions of the scene."""
    positions = (torch.arange(profile.shape[-1], device=profile.device) + 0.5) / profile.shape[-1]
    centre = (profile * positions).sum(-1) / profile.sum(-1).clamp(min=1)
    first = torch.where(profile > 0, positions, 1).amin(-1)
    last = torch.where(profile > 0, positions, 0).amax(-1)
    return centre, (last - first).clamp(min=0) + 1 / profile.shape[-1]


def _centre_cells(centre: Tensor, length: Tensor, side: int) -> Tensor:
    """Along one axis: the cells that the centre region touches, up to one each side of the centre's."""
    cells = torch.arange(side, device=centre.device)
    reach = length * _CENTRE_REGION / 2
    low, middle, high = (
        (position * side).floor()[..., None] for position in (centre - reach, centre, centre + reach)
    )
    return (cells >= low) & (cells <= high) & ((cells - middle).abs() <= 1)
