"""trtlab evaluate"""

import argparse
import json
from pathlib import Path

from helpers.cli.options.segmenter import add_model_options, model_arguments
from helpers.solov2.data.coco import read_coco
from helpers.solov2.inference.evaluation import EVALUATION_THRESHOLD, Assessment, evaluate
from helpers.solov2.inference.segmenter import open_segmenter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "annotations", type=Path, metavar="ANNOTATIONS.json", help="in COCO's format, with masks"
    )
    parser.add_argument("images", type=Path, metavar="IMAGES", help="the folder of the images")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_model_options(parser)


def execute(options: argparse.Namespace) -> int:
    dataset = read_coco(options.annotations, options.images)
    segmenter = open_segmenter(**model_arguments(options), score_threshold=EVALUATION_THRESHOLD)
    assessment = evaluate(segmenter, dataset)
    if options.json:
        facts = {"backend": segmenter.runner.backend, "images": len(dataset.examples), **assessment.scores}
        points = [point._asdict() for point in assessment.points]
        print(json.dumps(facts | {"thresholds": points, "best_threshold": assessment.best_threshold()}))
        return 0
    print(
        f"Mask AP on {len(dataset.examples)} images, by {segmenter.runner.backend} at size {segmenter.size}"
    )
    for name, score in assessment.scores.items():
        print(f"  {name:<10} {'no such objects' if score is None else f'{score:.3f}'}")
    _print_thresholds(assessment)
    return 0


def _print_thresholds(assessment: Assessment) -> None:
    print("At a mask IoU of 0.5\n  threshold  precision  recall  false positives per image")
    for threshold, *shares, false_positives in assessment.points:
        precision, recall = ("-" if share is None else f"{share:.3f}" for share in shares)
        note = "  the best, by F0.5" if threshold == assessment.best_threshold() else ""
        print(f"  {threshold:<9.2f}  {precision:<9}  {recall:<6}  {false_positives:.3f}{note}")
