"""What an input that follows the frame costs in mask AP, against the square."""

import tempfile
from dataclasses import replace
from pathlib import Path

from pycocotools import mask as coco_mask

from helpers.solov2 import open_segmenter
from helpers.solov2.data.coco import Example, read_coco
from helpers.solov2.inference.evaluation import EVALUATION_THRESHOLD, evaluate
from helpers.solov2.inference.instances import encode_mask
from helpers.solov2.model.config import DEFAULT_SIZE
from helpers.video import write_image


def measure(annotations: str, images: str) -> None:
    print("\nMask AP, by PyTorch in FP32")
    whole = read_coco(annotations, images)
    segmenters = [
        open_segmenter(backend="torch", size=size, score_threshold=EVALUATION_THRESHOLD)
        for size in (DEFAULT_SIZE, None)
    ]
    with tempfile.TemporaryDirectory() as folder:
        crops = [_cut_to_16_by_9(each, Path(folder, f"{n}.bmp")) for n, each in enumerate(whole.examples)]
        for name, dataset in (("as they are", whole), ("cut to 16:9", replace(whole, examples=crops))):
            square, fitted = (evaluate(segmenter, dataset).scores["AP"] or 0 for segmenter in segmenters)
            scores = f"square {square:.4f}, fitted {fitted:.4f} ({fitted - square:+.4f})"
            print(f"  {len(crops)} pictures {name}: {scores}", flush=True)


def _cut_to_16_by_9(example: Example, path: Path) -> Example:
    height, width = example.shape
    kept = min(height, round(width * 9 / 16))
    rows = slice((height - kept) // 2, (height - kept) // 2 + kept)
    write_image(path, example.pixels()[rows])
    masks = ((each, coco_mask.decode(each.rle)[rows]) for each in example.annotations)
    annotations = [replace(each, rle=encode_mask(mask)) for each, mask in masks if mask.any()]
    return Example(path, (kept, width), annotations)
