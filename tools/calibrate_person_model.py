"""Write the ranges of the shipped model's activations, with which it runs in INT8."""

import argparse
import json
import random
from pathlib import Path

import torch

from helpers.assets import PERSON_RANGES
from helpers.solov2 import letterbox, load_weights
from helpers.solov2.data.coco import read_coco
from helpers.solov2.export.int8 import calibrate, checksum
from helpers.solov2.model.config import DEFAULT_SIZE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="of the training set, in COCO's format")
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=48, help="of images, which are drawn at random")
    options = parser.parse_args()

    model = load_weights()
    examples = random.Random(0).sample(read_coco(options.annotations, options.images).examples, options.count)
    images = (letterbox(torch.tensor(example.pixels()), DEFAULT_SIZE) for example in examples)
    ranges = calibrate(model, DEFAULT_SIZE, images)
    lines = ",\n".join(
        f"  {json.dumps(name)}: [{low:.5g}, {high:.5g}]" for name, (low, high) in ranges.items()
    )
    PERSON_RANGES.write_text(f'{{"weights": {checksum(model)}, "ranges": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    main()
