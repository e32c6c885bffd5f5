"""From raw outputs to instances, with shapes that never depend on the picture.

A fixed number of candidates goes through every step. One that is dropped gets the score 0.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from helpers.solov2.model.config import Config, Shape
from helpers.solov2.model.head import RawOutputs, cells_over, flatten_grids

MOST_INSTANCES = 100
FEW_CANDIDATES, MANY_CANDIDATES = 200, 500  # The latter is MMDetection's nms_pre.
_HIGH_THRESHOLD = 0.65
_CELLS_AT_ONCE = 512  # Bounds the memory of the masks.
LOWEST_CATEGORY_SCORE = 0.1
_SMALLEST_AREAS = (8, 8, 16, 32, 32)  # In mask pixels, for each grid.
# Areas are counted in units of 16 x 16 mask pixels, because a count of pixels can overflow FP16.
_UNIT_SIDE = 16
_ONE_PIXEL = 1 / _UNIT_SIDE**2


def candidates_for(score_threshold: float) -> int:
    """How many masks go into Matrix NMS. The lower the threshold, the more duplicates a crowd has above it.

    docs/solov2.md gives the recall of each.
    """
    return FEW_CANDIDATES if score_threshold >= _HIGH_THRESHOLD else MANY_CANDIDATES


def peak_scores(logits: Tensor) -> Tensor:
    """A grid's scores, with 0 where the cell above, to the left or between them is higher."""
    # Slices fuse with the steps around them, where a max pool would be a kernel for each grid.
    padded = F.pad(logits, (1, 0, 1, 0), mode="replicate")
    highest = padded[..., :-1, :-1].maximum(padded[..., :-1, 1:]).maximum(padded[..., 1:, :-1])
    return logits.sigmoid() * (logits >= highest)


def matrix_nms(scores: Tensor, labels: Tensor, ious: Tensor, sigma: float = 2.0) -> Tensor:
    """Lower each score by how much a better mask of its class overlaps it. Nothing needs to be sorted."""
    order = torch.arange(scores.shape[-1], device=scores.device)
    row, column = scores[..., :, None], scores[..., None, :]
    outranks = (row > column) | ((row == column) & (order[:, None] < order))
    overlap = ious * ious * (outranks & (labels[..., :, None] == labels[..., None, :]))
    # A mask that is itself a likely duplicate has less right to suppress others.
    own_overlap = overlap.amax(dim=-2)[..., :, None]
    return scores * torch.exp(-sigma * (overlap - own_overlap).amax(dim=-2))


class Decoder(nn.Module):
    """Returns scores and labels, batch x instances, and mask probabilities at stride 4, in no order."""

    cell_of: Tensor
    label_of: Tensor
    smallest_area_of: Tensor

    def __init__(self, config: Config, candidates: int, shape: Shape = (1, 1)) -> None:
        super().__init__()
        self.exhaustive = config.exhaustive
        cell_counts = torch.tensor(cells_over(shape, config.grids)).prod(1)
        # Tables, since an exporter may turn integer division into float division, which FP16 rounds.
        pairs = torch.arange(int(cell_counts.sum()) * len(config.classes))
        self.candidates = min(MANY_CANDIDATES if self.exhaustive else candidates, len(pairs))
        self.register_buffer("cell_of", pairs // len(config.classes))
        self.register_buffer("label_of", pairs % len(config.classes))
        smallest = torch.tensor(_SMALLEST_AREAS).repeat_interleave(cell_counts)
        self.register_buffer("smallest_area_of", smallest * _ONE_PIXEL)

    def forward(self, raw: RawOutputs) -> tuple[Tensor, Tensor, Tensor]:
        all_scores = flatten_grids([peak_scores(grid) for grid in raw.logits])
        all_kernels, features = flatten_grids(raw.kernels), raw.mask_features.flatten(2)
        if self.exhaustive:
            pairs = self._best_pairs(all_scores, all_kernels, features)
            scores = all_scores.flatten(1).gather(1, pairs)
        else:
            scores, pairs = all_scores.flatten(1).topk(self.candidates)
        # Cast after the look-up: ORT's CUDA provider would gather int32 on the CPU.
        cells, labels = self.cell_of[pairs], self.label_of[pairs].int()

        # A 1x1 convolution with weights known only at run time is a matrix product.
        logits = _rows(all_kernels, cells) @ features
        probabilities, inside, areas, maskness = _measure_masks(logits)
        kept = (scores > LOWEST_CATEGORY_SCORE) & (areas > self.smallest_area_of[cells])

        divisors = areas + (areas == 0)
        shared = inside @ inside.transpose(1, 2)
        ious = shared / (divisors[:, :, None] + divisors[:, None, :] - shared)
        scores = matrix_nms(scores * maskness * kept, labels, ious)
        if self.candidates > MOST_INSTANCES:
            scores, best = scores.topk(MOST_INSTANCES)
            labels, probabilities = labels.gather(1, best), _rows(probabilities, best)
        return scores, labels, probabilities.unflatten(2, raw.mask_features.shape[2:])

    def _best_pairs(self, scores: Tensor, kernels: Tensor, features: Tensor) -> Tensor:
        """Rank every pair of a cell and a class by its score times the maskness of the cell's mask."""
        chunks = [_measure_masks(chunk @ features)[2:] for chunk in kernels.split(_CELLS_AT_ONCE, dim=1)]
        areas, maskness = (torch.cat(parts, dim=1) for parts in zip(*chunks, strict=True))
        quality = maskness * (areas > self.smallest_area_of)
        ranking = (scores * (scores > LOWEST_CATEGORY_SCORE) * quality[..., None]).flatten(1)
        return ranking.topk(self.candidates).indices


def _rows(table: Tensor, rows: Tensor) -> Tensor:
    return table.gather(1, rows[..., None].expand(-1, -1, table.shape[-1]))


def _measure_masks(logits: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Probabilities, the pixels inside (scaled), areas, and maskness: the mean probability inside."""
    probabilities = logits.sigmoid()
    inside = (logits > 0).to(logits.dtype) / _UNIT_SIDE
    areas = (inside / _UNIT_SIDE).sum(-1)
    maskness = (probabilities * inside / _UNIT_SIDE).sum(-1) / (areas + (areas == 0))
    return probabilities, inside, areas, maskness
