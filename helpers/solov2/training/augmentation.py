"""New scenes from old pictures: a mosaic of four, instances pasted from a fifth, and twins."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from helpers.solov2.model.config import MASK_STRIDE
from helpers.solov2.training.data import TrainingSet

OWNER_STRIDE = MASK_STRIDE // 2  # Finer than the masks, so that their edges get fractional targets.
_MOSAIC_CHANCE = 0.6
_PASTE_CHANCE = 0.5
_TWIN_CHANCE = 0.55
# How far a twin is moved, as a fraction of the scene's side.
_TWIN_DISTANCE = (0.1, 0.5)
_WHOLE_TWIN_DISTANCE = (0.3, 0.6)
# A picture's longer side, as a fraction of the scene's. The small ends teach small objects.
_WHOLE_ZOOM = (0.6, 1.6)
_TILE_ZOOM = (0.35, 1.2)
_PASTE_ZOOM = (0.25, 1.0)
_MOST_TILT = math.radians(8)
_MOST_STRETCH = 1.15
_GREY = 114.0
LAST_MIXING = 0.35
_MIXING_FALLS = (0.6, 0.85)  # Between these shares of the schedule.


class Scenes(NamedTuple):
    pixels: Tensor
    """B x 3 x size x size floats from 0 to 255."""
    owners: Tensor
    """As in TrainingSet, at OWNER_STRIDE, with instance numbers that are unique in each scene."""
    labels: Tensor


def mixing_at(progress: float) -> float:
    """Mixed scenes are full of cut-off limbs, so a training ends on scenes that are more like photographs."""
    return float(np.interp(progress, _MIXING_FALLS, (1, LAST_MIXING)))


def sample_scenes(data: TrainingSet, batch: int, size: int, mixing: float | Tensor = 1) -> Scenes:
    """`mixing` multiplies the chances of a mosaic, of pasting and of twins."""
    device = data.pixels.device

    def chance(probability: float | Tensor, *shape: int) -> Tensor:
        return torch.rand(batch, *shape, device=device) < probability

    def zoom(limits: tuple[float, float]) -> Tensor:
        return torch.empty(batch, 1, device=device).uniform_(*map(math.log, limits)).exp()

    # Without a mosaic, the four tiles meet in the far corner, so the first fills the scene.
    mosaic = chance(_MOSAIC_CHANCE * mixing, 1)
    meeting = torch.where(mosaic, 0.25 + 0.5 * torch.rand(batch, 2, device=device), 1.0)
    zero, one = torch.zeros_like(meeting), torch.ones_like(meeting)
    x, y = meeting.unbind(1)
    scenes = _place(data, zero, meeting, torch.where(mosaic, zoom(_TILE_ZOOM), zoom(_WHOLE_ZOOM)), size)
    for left, top in ((x, zero[:, 0]), (zero[:, 0], y), (x, y)):
        start = torch.stack([left, top], dim=1)
        tile = _place(data, start, torch.where(start > 0, one, meeting), zoom(_TILE_ZOOM), size)
        steps = _pixel_centres(size // OWNER_STRIDE, device)
        scenes = _cover(scenes, tile, (steps > left.view(-1, 1, 1)) & (steps[:, None] > top.view(-1, 1, 1)))

    pasted = _place(data, zero, one, zoom(_PASTE_ZOOM), size)
    scenes = _cover(scenes, pasted, chance(_PASTE_CHANCE * mixing, 1, 1) & _some_instances(pasted))

    # Twins teach the head to use its coordinates. Some are whole scenes, so that no pasted edge gives a hint.
    whole, angle = chance(0.4, 1), torch.rand(batch, 1, device=device) * 2 * math.pi
    distance = torch.where(whole, zoom(_WHOLE_TWIN_DISTANCE), zoom(_TWIN_DISTANCE))
    twins, inside = _moved(scenes, distance * torch.cat([angle.cos(), 0.7 * angle.sin()], dim=1))
    where = inside & (whole[..., None] | _some_instances(twins))
    scenes = _cover(scenes, twins, chance(_TWIN_CHANCE * mixing, 1, 1) & where)
    return scenes._replace(pixels=_vary_camera(scenes.pixels))


def _pixel_centres(count: int, device: torch.device) -> Tensor:
    return (torch.arange(count, device=device) + 0.5) / count


def _place(data: TrainingSet, start: Tensor, end: Tensor, zoom: Tensor, size: int) -> Scenes:
    """A random picture for each scene, mirrored, stretched and tilted, over the box from start to end."""
    batch, device = len(zoom), zoom.device

    def spread(*shape: int) -> Tensor:
        return torch.empty(batch, *shape, device=device).uniform_(-1, 1)

    chosen = torch.randint(len(data.pixels), (batch,), device=device)
    extent, zoom = data.extents[chosen], zoom * _MOST_STRETCH ** spread(2)
    centre = (start + end + spread(2) * (end - start - extent * zoom)) / 2
    tilt = spread(1) * _MOST_TILT * (spread(1) > 0)
    mirror = spread(1).sign()
    # How far a step right, and a step down, in the scene moves in the picture's square.
    across = torch.cat([tilt.cos() * mirror, tilt.sin()], dim=1) / zoom
    down = torch.cat([-tilt.sin() * mirror, tilt.cos()], dim=1) / zoom
    origin = extent / 2 - across * centre[:, :1] - down * centre[:, 1:]

    def sample(source: Tensor, side: int, mode: str) -> Tensor:
        steps = 2 * _pixel_centres(side, device)
        rows = (2 * origin - 1)[:, None] + down[:, None] * steps[:, None]
        grid = rows[:, :, None] + (across[:, None] * steps[:, None])[:, None]
        return F.grid_sample(source, grid, mode, align_corners=False)

    pixels = sample(data.pixels[chosen] - _GREY, size, "bilinear") + _GREY
    owners = sample(data.owners[chosen, None].float(), size // OWNER_STRIDE, "nearest")[:, 0].long()
    return Scenes(pixels, owners, data.labels[chosen])


def _some_instances(scenes: Scenes) -> Tensor:
    chosen = torch.rand(scenes.labels.shape, device=scenes.labels.device) < 0.7
    owners = scenes.owners
    return chosen.gather(1, owners.clamp(min=0).flatten(1)).view_as(owners) & (owners > 0)


def _moved(scenes: Scenes, offset: Tensor) -> tuple[Scenes, Tensor]:
    """Each scene moved right and down by fractions of its side, and the part that it still covers."""
    steps = (offset * scenes.owners.shape[-1]).long()

    def roll(image: Tensor, steps: Tensor) -> Tensor:
        side = image.shape[-1]
        columns, rows = ((torch.arange(side, device=image.device) - steps[..., None]) % side).unbind(1)
        sources = (rows[:, :, None] * side + columns[:, None]).flatten(1)
        return image.flatten(2).gather(2, sources[:, None].expand(-1, image.shape[1], -1)).view_as(image)

    sources = torch.arange(scenes.owners.shape[-1], device=steps.device) - steps[..., None]
    columns, rows = ((sources >= 0) & (sources < scenes.owners.shape[-1])).unbind(1)
    pixels, owners = roll(scenes.pixels, steps * OWNER_STRIDE), roll(scenes.owners[:, None], steps)[:, 0]
    return Scenes(pixels, owners, scenes.labels), rows[:, :, None] & columns[:, None]


def _cover(below: Scenes, above: Scenes, where: Tensor) -> Scenes:
    renumbered = torch.where(above.owners > 0, above.owners + below.labels.shape[1], above.owners)
    opacity = F.interpolate(where[:, None].float(), scale_factor=OWNER_STRIDE, mode="bilinear")
    return Scenes(
        below.pixels.lerp(above.pixels, opacity),
        torch.where(where, renumbered, below.owners),
        torch.cat([below.labels, above.labels], dim=1),
    )


def _vary_camera(pixels: Tensor) -> Tensor:
    def between(low: float, high: float, channels: int = 1) -> Tensor:
        return pixels.new_empty(len(pixels), channels, 1, 1).uniform_(low, high)

    blurred = F.avg_pool2d(pixels, 3, stride=1, padding=1, count_include_pad=False)
    pixels = pixels.lerp(blurred, between(-2, 1).clamp(min=0))
    pixels = pixels.mean(1, keepdim=True).lerp(pixels, between(0.3, 1.5))  # Saturation.
    pixels = (pixels - _GREY) * between(0.65, 1.35) + _GREY  # Contrast.
    return (pixels * between(0.65, 1.3) * between(0.88, 1.12, channels=3)).clamp(0, 255)
