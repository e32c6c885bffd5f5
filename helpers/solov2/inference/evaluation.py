"""Mask average precision, computed by pycocotools, and what each score threshold would find."""

import contextlib
import io
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tqdm import tqdm

from helpers.errors import InputError
from helpers.solov2.data.coco import Dataset
from helpers.solov2.inference.instances import Instances
from helpers.solov2.inference.segmenter import Segmenter

# Average precision rewards doubtful instances too, so it is measured with a low threshold.
EVALUATION_THRESHOLD = 0.05
_METRICS = ("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large")
_THRESHOLDS = [step / 20 for step in range(2, 19)]
_RECALL_WEIGHT = 0.5  # The beta of the F score: a false positive is worse than a miss.


class OperatingPoint(NamedTuple):
    """An instance above `threshold` is true if its mask has an IoU of 0.5 with an object not yet claimed."""

    threshold: float
    precision: float | None
    recall: float | None
    false_positives_per_image: float

    def f_score(self) -> float:
        if not (self.precision and self.recall):
            return 0
        weight = _RECALL_WEIGHT**2
        return (1 + weight) * self.precision * self.recall / (weight * self.precision + self.recall)


class Assessment(NamedTuple):
    scores: dict[str, float | None]
    points: list[OperatingPoint]

    def best_threshold(self) -> float | None:
        """The one with the highest F0.5, and the highest of equals. None if nothing true was found."""
        best = max(reversed(self.points), key=OperatingPoint.f_score)
        return best.threshold if best.f_score() else None


def evaluate(segmenter: Segmenter, dataset: Dataset) -> Assessment:
    if not set(segmenter.classes) & set(dataset.classes):
        known, wanted = (", ".join(names) or "no names" for names in (segmenter.classes, dataset.classes))
        raise InputError(f"Classes are matched by name. The model knows {known}, but the data has {wanted}.")
    return assess(segmenter, dataset)


def assess(segment: Callable[[np.ndarray], Instances], dataset: Dataset) -> Assessment:
    """Classes are matched by name. A metric with no object of its size is None."""
    truths, found = [], []
    for image_id, example in enumerate(tqdm(dataset.examples, unit="image", disable=None)):
        truths += [(image_id, a.label, a.rle, {"iscrowd": a.is_crowd}) for a in example.annotations]
        instances = segment(example.pixels())
        for label, score, rle in zip(
            instances.labels, instances.scores, instances.segmentations(), strict=True
        ):
            found.append((image_id, label, rle, {"score": score}))
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(_index(dataset, truths), _index(dataset, found), "segm")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    scores = {name: float(v) if v >= 0 else None for name, v in zip(_METRICS, scorer.stats, strict=False)}
    return Assessment(scores, _operating_points(scorer, len(dataset.examples)))


def _operating_points(scorer: COCOeval, images: int) -> list[OperatingPoint]:
    """From pycocotools' own matches, in which an instance on a crowd is neither true nor false."""
    all_sizes = [entry for entry in scorer.evalImgs if entry and entry["aRng"] == scorer.params.areaRng[0]]
    objects = sum(int((entry["gtIgnore"] == 0).sum()) for entry in all_sizes)
    judged = [
        (score, bool(match))
        for entry in all_sizes
        for score, match, ignored in zip(
            entry["dtScores"], entry["dtMatches"][0], entry["dtIgnore"][0], strict=True
        )
        if not ignored
    ]
    points = []
    for threshold in _THRESHOLDS:
        kept = [is_true for score, is_true in judged if score > threshold]
        true = sum(kept)
        precision, recall = (true / count if count else None for count in (len(kept), objects))
        points.append(OperatingPoint(threshold, precision, recall, (len(kept) - true) / images))
    return points


def _index(dataset: Dataset, entries: Iterable[tuple[int, str, Any, dict[str, Any]]]) -> COCO:
    category_ids = {name: number for number, name in enumerate(dataset.classes)}
    coco = COCO()
    coco.dataset = {
        "images": [
            {"id": n, "height": e.shape[0], "width": e.shape[1]} for n, e in enumerate(dataset.examples)
        ],
        "categories": [{"id": number} for number in category_ids.values()],
        "annotations": [
            {"id": number, "image_id": image_id, "category_id": category_ids[label], "segmentation": rle}
            | {"area": float(coco_mask.area(rle)), **rest}
            for number, (image_id, label, rle, rest) in enumerate(entries, 1)
            if label in category_ids
        ],
    }
    coco.createIndex()
    return coco
