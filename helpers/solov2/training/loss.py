"""Dice and cross-entropy for the masks, and quality focal loss (Li et al., 2020) for the categories."""

import torch
from torch import Tensor
from torch.nn import functional as F

from helpers.solov2.model.head import RawOutputs, flatten_grids
from helpers.solov2.training.targets import Targets

_MASKS_A_SCENE = 160
_MASK_WEIGHT = 3.0


def solov2_loss(raw: RawOutputs, targets: Targets) -> Tensor:
    logits, kernels = flatten_grids(raw.logits).float(), flatten_grids(raw.kernels)
    positive = targets.instance_of >= 0

    # A fixed number of cells gets a mask, positives first, so that no shape depends on the data.
    priority = positive + torch.rand_like(logits[..., 0]) / 2
    cells = priority.topk(min(_MASKS_A_SCENE, logits.shape[1])).indices
    scenes = torch.arange(len(cells), device=cells.device)[:, None]
    real, instances = positive[scenes, cells], targets.instance_of[scenes, cells].clamp(min=0)
    mask_logits = (kernels[scenes, cells] @ raw.mask_features.flatten(2)).float()
    predicted = mask_logits.sigmoid()
    wanted = targets.masks.flatten(2)[scenes, instances] / 4

    dice = 2 * (predicted * wanted).sum(-1) / (predicted.square().sum(-1) + wanted.square().sum(-1) + 1e-3)
    # A large instance has many cells; without this weight it would drown the small ones.
    siblings = ((instances[..., None] == instances[:, None]) & real[:, None]).sum(-1)
    weight = real / siblings.clamp(min=1).sqrt()
    # Dice alone has no gradient once a mask is confidently empty, and training can stall there.
    cross_entropy = F.binary_cross_entropy_with_logits(mask_logits, wanted, reduction="none").mean(-1)
    mask_loss = ((1 - dice + cross_entropy) * weight).sum() / weight.sum().clamp(min=1)

    # A cell's score learns the quality of its own mask, so that good masks rank first.
    iou = (dice / (2 - dice)).detach() * real
    classes = torch.arange(logits.shape[2], device=cells.device)
    is_class = targets.labels[scenes, instances][..., None] == classes
    places = cells[..., None].expand_as(is_class)
    quality = torch.zeros_like(logits).scatter(1, places, is_class * iou[..., None])
    counted = (~positive & ~targets.ignored) | torch.zeros_like(positive).scatter(1, cells, real)
    focal = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    focal = focal * (logits.sigmoid() - quality).square() * counted[..., None]
    return focal.sum() / real.sum().clamp(min=1) + _MASK_WEIGHT * mask_loss
