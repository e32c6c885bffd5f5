"""Exercises of lesson 11: the code around an engine."""

from random import Random
from typing import Any

import torch

from helpers.book.exercises.case_arrays import by, random_array
from helpers.book.exercises.exercise import Case, Exercise

_LEFT, _MIDDLE, _RIGHT = torch.tensor([[[1, 1, 0, 0]], [[0, 1, 1, 0]], [[0, 0, 1, 1]]]).bool()
_STAGES = {"decode": 2.0, "network": 10.0, "draw": 3.0, "encode": 5.0}


def without_padding(masks: torch.Tensor, height: int, width: int) -> torch.Tensor:
    scale = masks.shape[-1] / max(height, width)
    return masks[:, : round(height * scale), : round(width * scale)]


def _padding_kept(masks: torch.Tensor, height: int, width: int) -> torch.Tensor:
    return masks[:, :height, :width]


def _always_wide(masks: torch.Tensor, height: int, width: int) -> torch.Tensor:
    return masks[:, : round(height * masks.shape[-1] / width)]


def _sides_swapped(masks: torch.Tensor, height: int, width: int) -> torch.Tensor:
    return without_padding(masks, width, height)


def _frame(count: int, rows: int, columns: int, pixels: float, first: int = 0) -> Case:
    """A frame that covers `rows` × `columns` of the mask, with `pixels` of its own to each."""
    side, height, width = max(rows, columns), int(rows * pixels), int(columns * pixels)
    masks = first + torch.arange(count * side * side).view(count, side, side)
    label = f"{by(masks.shape)} masks numbered from {first}, height={height}, width={width}"
    return Case((masks, height, width), masks[:, :rows, :columns], label)


def _fresh_frame(random: Random, size: int) -> Case:
    # With powers of two the frame ends exactly on a mask's pixel, so that no way to round is favoured.
    side = random.choice([2, 4] if size < 4 else [4, 8])
    rows, columns = random.sample([side, random.randint(1, side)], 2)
    return _frame(
        random.randint(1, 1 + size // 2), rows, columns, 2 ** random.randint(3, 8), random.randrange(10)
    )


def mask_iou(first: torch.Tensor, second: torch.Tensor) -> float:
    return float((first & second).sum() / (first | second).sum())


def _matching_pixels(first: torch.Tensor, second: torch.Tensor) -> float:
    return float((first == second).float().mean())


def _shared_counted_twice(first: torch.Tensor, second: torch.Tensor) -> float:
    return float((first & second).sum() / (first.sum() + second.sum()))


def _masks(first: torch.Tensor, second: torch.Tensor, expected: Any = ...) -> Case:
    return Case((first, second), expected, f"{first.int().tolist()} and {second.int().tolist()}")


def _fresh_masks(random: Random, size: int) -> Case:
    masks = random_array(random, (2, random.randint(1, size), size + 1), [False, True], bool)
    for mask in masks:  # The exercise does not say what the IoU of empty masks is.
        mask.flat[random.randrange(mask.size)] = True
    return _masks(torch.tensor(masks[0]), torch.tensor(masks[1]))


def frame_rate(stage_ms: dict[str, float], network_speedup: float) -> float:
    others = sum(stage_ms.values()) - stage_ms["network"]
    return 1000 / (others + stage_ms["network"] / network_speedup)


def _everything_sped_up(stage_ms: dict[str, float], network_speedup: float) -> float:
    return 1000 * network_speedup / sum(stage_ms.values())


def _network_alone(stage_ms: dict[str, float], network_speedup: float) -> float:
    return 1000 * network_speedup / stage_ms["network"]


def _fresh_stages(random: Random, size: int) -> Case:
    stages = ["network", *random.sample(["decode", "resize", "track", "draw", "encode"], size)]
    random.shuffle(stages)
    return Case(({stage: random.randint(1, 40) / 2 for stage in stages}, random.choice([1.5, 2, 3, 4, 10])))


EXERCISES = [
    Exercise(
        name="11-without-padding",
        solution=without_padding,
        returns="a part of `masks`",
        cases=[_frame(1, 2, 4, 150), _frame(1, 4, 1, 200), _frame(1, 2, 4, 1.5)],
        fresh_case=_fresh_frame,
        mistakes={
            _padding_kept: "Height and width are in the frame's pixels. Scale them to the mask's first.",
            _always_wide: "A portrait frame is padded on the right. The longer side fills the square.",
            _sides_swapped: "Rows come first: the masks are N × height × width.",
        },
        hint="The frame's longer side spans the whole mask, from its top left corner.",
    ),
    Exercise(
        name="11-mask-iou",
        solution=mask_iou,
        returns="a number from 0 to 1",
        cases=[_masks(_LEFT, _LEFT.clone(), 1.0), _masks(_LEFT, _MIDDLE, 1 / 3), _masks(_LEFT, _RIGHT, 0.0)],
        fresh_case=_fresh_masks,
        mistakes={
            _matching_pixels: "This counts the background too, where two small masks nearly always agree.",
            _shared_counted_twice: "Adding the two areas counts the shared pixels twice.",
        },
        hint="Divide the count of `first & second` by the count of `first | second`.",
    ),
    Exercise(
        name="11-frame-rate",
        solution=frame_rate,
        returns="a number of frames a second",
        cases=[Case((_STAGES, 1), 50.0), Case((_STAGES, 2), 1000 / 15), Case((_STAGES, 10), 1000 / 11)],
        fresh_case=_fresh_stages,
        mistakes={
            _everything_sped_up: "Only the network gets faster. The other stages take as long as before.",
            _network_alone: "That is the network's own rate. A frame also waits for every other stage.",
        },
        hint="Add up one frame's milliseconds, then divide 1000 by them.",
    ),
]
