"""The boxes or masks that a detector keeps, and how many of them two runs agree on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from helpers.workflow.comparison.overlaps import as_corners, box_iou, mask_iou
from helpers.workflow.comparison.rows import Table, closest_pairs, is_label, real_rows

CONFIDENT = 0.25
SAME_BOX = 0.75
SCORE_SHIFT = 0.15
"""Of the best score. A detection whose score moves further is not the same answer."""
_NEAR_TIE = 0.02
"""Of the best score."""
_SAME_OBJECT, _NEIGHBOURS = 0.5, 0.4
_FULL_LIST = 10
_SURE = 0.6
"""In a short list, a box with such a score has no second class that ties with the first."""
_MASK_PIXELS = 256


class Detections(NamedTuple):
    regions: np.ndarray
    """Corners, or flat boolean masks."""
    scores: np.ndarray
    labels: np.ndarray


class Matches(NamedTuple):
    region: str
    """The output that holds the boxes, or else the masks."""
    are_masks: bool
    lost: int
    """The detections that one run has and the other lacks, for no near tie."""
    total: int
    are_faint: bool
    """None of them is confident."""


def least_score(best: float) -> float:
    """Beside confident detections, nobody uses the faint ones."""
    return CONFIDENT if best >= 2 * CONFIDENT else 0.0


def match_detections(images: Sequence[tuple[Table, Table]], thresholds: Sequence[float]) -> Matches | None:
    """Each image's rows in two runs. None unless each row holds a score, and a box or a mask."""
    found = [_match_image(*tables, thresholds) for tables in images]
    if not (scored := [each for each in found if each]):
        return None
    (first, column), every = scored[0], [matches for matches, _ in scored]
    # Where a fixed number of rows all score 0, nothing was detected, and no column looks like a score.
    blank = (table for tables, each in zip(images, found, strict=True) if not each for table in tables)
    if any(_other_columns(table, first.region, first.are_masks)[:, column].any() for table in blank):
        return None
    lost, total = sum(each.lost for each in every), sum(each.total for each in every)
    return first._replace(lost=lost, total=total, are_faint=all(each.are_faint for each in every))


def _match_image(expected: Table, actual: Table, thresholds: Sequence[float]) -> tuple[Matches, int] | None:
    """Also the column of the scores."""
    widths = {name: part.shape[1] for name, part in expected.items() if part.shape[1] >= 4}
    if not widths:
        return None
    region = min(widths, key=widths.__getitem__)
    tables, are_masks = (expected, actual), widths[region] >= _MASK_PIXELS
    columns = [_other_columns(table, region, are_masks) for table in tables]
    labels = is_label(*columns)
    scores = ~labels & (columns[0] >= 0).all(0) & (columns[0] <= 1).all(0)
    if not scores.any():  # A sigmoid that is saturated gives only ones.
        scores = (columns[0][real_rows(expected)] == 1).all(0) & (len(real_rows(expected)) > 0)
    if not scores.any():
        return None
    labels[scores.argmax()] = False
    if are_masks:
        regions = [table[region] > (0 if expected[region].min(initial=0) < 0 else 0.5) for table in tables]
    else:
        regions = as_corners(*(table[region][:, :4] for table in tables))
    runs = (Detections(r, c[:, scores.argmax()], c[:, labels]) for r, c in zip(regions, columns, strict=True))
    ours, theirs = (Detections(*(part[run.scores > 0] for part in run)) for run in runs)
    overlaps = mask_iou(ours[0], theirs[0]) if are_masks else box_iou(ours[0][:, None], theirs[0])
    counts = _count_lost(ours, theirs, overlaps, thresholds)
    are_faint = not any(least_score(run.scores.max(initial=0)) for run in (ours, theirs))
    return Matches(region, are_masks, *counts, are_faint), int(scores.argmax())


def _other_columns(table: Table, region: str, are_masks: bool) -> np.ndarray:
    beside_the_box = table[region][:, 4 : 4 if are_masks else 6]
    singles = [part for part in table.values() if part.shape[1] == 1]
    return np.concatenate([beside_the_box, *singles], 1, dtype=np.float64)


def _count_lost(
    expected: Detections, actual: Detections, overlaps: np.ndarray, thresholds: Sequence[float]
) -> tuple[int, int]:
    best = max(expected.scores.max(initial=0), actual.scores.max(initial=0))
    gaps = np.abs(expected.scores[:, None] - actual.scores)
    alike = (expected.labels[:, None] == actual.labels).all(2) & (gaps <= SCORE_SHIFT * best)
    pairs = closest_pairs(np.where(alike & (overlaps >= _SAME_OBJECT), 1 - overlaps, np.inf))
    # Two neighbours of which NMS keeps one, or two classes of one box, with next to the same score.
    rivals = (gaps <= _NEAR_TIE * best) & (overlaps >= np.where(alike, _NEIGHBOURS, SAME_BOX))
    if len(expected.scores) < _FULL_LIST:
        rivals &= alike | (actual.scores < _SURE)
    # A list ends at a threshold, or at its limit.
    shortest, longest = sorted([expected.scores, actual.scores], key=len)
    are_full = len(longest) >= _FULL_LIST and len(shortest) >= 0.9 * len(longest)
    ends = np.array([*thresholds, *([longest.min()] if are_full else [])])
    lost, totals = [], []
    for axis, side in enumerate((expected, actual)):
        excused = rivals.any(1 - axis) | (np.abs(side.scores[:, None] - ends) <= _NEAR_TIE * best).any(1)
        excused[pairs[axis]] = True
        counted = side.scores >= least_score(best)
        lost.append(int(np.count_nonzero(counted & ~excused)))
        totals.append(int(np.count_nonzero(counted)))
    return max(lost), max(totals)
