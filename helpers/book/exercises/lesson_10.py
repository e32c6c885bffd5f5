"""Exercises of lesson 10: dynamic kernels, Matrix NMS and static shapes."""

import math
from random import Random

import torch
from torch.nn import functional as F

from helpers.book.exercises.case_arrays import random_array, random_shape
from helpers.book.exercises.exercise import Case, Exercise


def make_masks(kernels: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    logits = kernels @ features.flatten(1)
    return logits.sigmoid().unflatten(1, features.shape[1:])


def _masks_without_sigmoid(kernels: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    return (kernels @ features.flatten(1)).unflatten(1, features.shape[1:])


def _masks_left_flat(kernels: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    return (kernels @ features.flatten(1)).sigmoid()


def _convolved(kernels: torch.Tensor, features: torch.Tensor) -> Case:
    return Case((kernels, features), F.conv2d(features, kernels[..., None, None]).sigmoid())


def _fresh_kernels(random: Random, size: int) -> Case:
    count, channels, height, width = random_shape(random, 4, 2 + size // 3)
    kernels = random_array(random, (count, channels), range(-3, 4)) / 2
    features = random_array(random, (channels, height, width), range(-2, 3))
    return _convolved(torch.from_numpy(kernels), torch.from_numpy(features))


def decay(ious: torch.Tensor, sigma: float) -> torch.Tensor:
    own_overlap = ious.amax(dim=0)
    ratios = torch.exp(-sigma * (ious**2 - own_overlap[:, None] ** 2))
    return ratios.amin(dim=0)


def _decay_without_compensation(ious: torch.Tensor, sigma: float) -> torch.Tensor:
    return torch.exp(-sigma * ious**2).amin(dim=0)


def _decay_compensating_columns(ious: torch.Tensor, sigma: float) -> torch.Tensor:
    return torch.exp(-sigma * (ious**2 - ious.amax(dim=0) ** 2)).amin(dim=0)


def _decay_without_squares(ious: torch.Tensor, sigma: float) -> torch.Tensor:
    return torch.exp(-sigma * (ious - ious.amax(dim=0)[:, None])).amin(dim=0)


def _decay_by_every_rival(ious: torch.Tensor, sigma: float) -> torch.Tensor:
    return torch.exp(-sigma * (ious**2 - ious.amax(dim=0)[:, None] ** 2)).clamp(max=1).prod(dim=0)


def _fresh_overlaps(random: Random, size: int) -> Case:
    ious = torch.from_numpy(random_array(random, (size + 1, size + 1), range(10))).triu(1) / 10
    return Case((ious, random.choice([0.5, 1.0, 2.0, 3.0])))


def select(scores: torch.Tensor, k: int, threshold: float) -> torch.Tensor:
    best = scores.topk(k).values
    return best * (best > threshold)


def _select_by_indexing(scores: torch.Tensor, k: int, threshold: float) -> torch.Tensor:
    best = scores.topk(k).values
    return best[best > threshold]


def _select_without_threshold(scores: torch.Tensor, k: int, threshold: float) -> torch.Tensor:
    return scores.topk(k).values


def _fresh_scores(random: Random, size: int) -> Case:
    # Sixteenths are the same in float32 and float64, so a score can lie exactly on the threshold.
    scores = torch.from_numpy(random_array(random, (random.randint(2, 2 * size),), range(1, 17))) / 16
    return Case((scores, random.randint(1, len(scores)), random.randrange(0, 16, 2) / 16))


EXERCISES = [
    Exercise(
        name="10-make-masks",
        solution=make_masks,
        returns="a tensor of shape N × H × W",
        cases=[
            _convolved(
                torch.tensor([[1.0, -2.0], [0.5, 1.0], [0.0, -1.0]]),
                torch.tensor([[[2.0, 0.0]], [[1.0, -3.0]]]),
            )
        ],
        fresh_case=_fresh_kernels,
        mistakes={
            _masks_without_sigmoid: "These are logits. A sigmoid turns them into probabilities.",
            _masks_left_flat: "The values are right. Give each mask its height and width back.",
        },
        hint="Flatten the features to E × (H·W), so that `kernels @` them is N × (H·W).",
    ),
    Exercise(
        name="10-decay",
        solution=decay,
        returns="a tensor with one factor for each mask",
        cases=[
            Case((torch.tensor([[0, 0.9], [0, 0]]), 2.0), [1.0, math.exp(-2 * 0.81)]),
            Case((torch.zeros(2, 2), 2.0), [1.0, 1.0]),
            Case((torch.tensor([[0, 0.8, 0], [0, 0, 0.5], [0, 0, 0]]), 2.0), [1.0, math.exp(-2 * 0.64), 1.0]),
            Case(
                (torch.tensor([[0, 0.2, 0.5], [0, 0, 0.6], [0, 0, 0]]), 0.5),
                [1.0, math.exp(-0.5 * 0.04), math.exp(-0.5 * (0.36 - 0.04))],
            ),
        ],
        fresh_case=_fresh_overlaps,
        mistakes={
            _decay_without_compensation: "The second mask is a duplicate, and should not decay the third. "
            "Subtract its own overlap, squared.",
            _decay_compensating_columns: "c_i is the largest value in column i, `ious.amax(0)`. "
            "Subtract it along the rows, with `[:, None]`.",
            _decay_without_squares: "The Gaussian takes each IoU squared.",
            _decay_by_every_rival: "Only the strongest decay counts. Take the minimum, not the product.",
            lambda ious, sigma: decay(ious, 2.0): "`sigma` is not always 2. Use the argument.",
        },
        hint="Column j holds mask j's IoU with each better mask. Both the max and the min run down columns.",
    ),
    Exercise(
        name="10-select",
        solution=select,
        returns="a tensor of `k` scores",
        cases=[
            Case((torch.tensor([0.5, 0.9, 0.2, 0.7]), 3, 0.1), [0.9, 0.7, 0.5]),
            Case((torch.tensor([0.05, 0.8, 0.02, 0.01]), 3, 0.1), [0.8, 0.0, 0.0]),
            Case((torch.tensor([0.5, 0.75, 0.25]), 2, 0.5), [0.75, 0.0]),
            Case((torch.tensor([0.05, 0.03, 0.02, 0.01]), 3, 0.1), [0.0, 0.0, 0.0]),
        ],
        fresh_case=_fresh_scores,
        mistakes={
            _select_by_indexing: "The length still depends on the data. Multiply by the condition instead of "
            "indexing with it.",
            _select_without_threshold: "The shape is static, but scores under the threshold must become 0.",
        },
        hint="`scores.topk(k).values` always has k entries, the best first.",
    ),
]
