"""trtlab train"""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from helpers.solov2.training.from_files import train_from_files
from helpers.solov2.training.loop import Recipe
from helpers.solov2.training.start import DEFAULT_BACKBONE

_DEFAULT = "default: %(default)s"


def _positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not above zero")
        return value

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        nargs="+",
        type=Path,
        metavar="ANNOTATIONS.json IMAGES",
        help="a COCO file and its images' folder",
    )
    add("-o", "--output", type=Path, required=True, metavar="WEIGHTS.safetensors")
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--backbone", default=DEFAULT_BACKBONE, help=f"a ResNet's Hub name or file ({_DEFAULT})"
    )
    start.add_argument(
        "--weights",
        type=Path,
        help="go on from these SOLOv2 weights: a file, or a name such as coco-light-r18",
    )
    add("--steps", type=_positive(int), default=Recipe.steps, help=_DEFAULT)
    add("--minutes", type=_positive(float), default=Recipe.minutes, help="fit the schedule into this time")
    add("--size", type=int, default=Recipe.size, help=_DEFAULT)
    add("--batch", type=_positive(int), default=Recipe.batch, help=_DEFAULT)
    add("--learning-rate", type=_positive(float), default=Recipe.learning_rate, help=_DEFAULT)
    add("--seed", type=int, default=0, help=_DEFAULT)
    add("--compile", action="store_true", help="use torch.compile: a slow start, then faster steps")
    add("--compact", action="store_true", help="store the weights in 8 bits")


def execute(options: argparse.Namespace) -> int:
    train_from_files(
        options.data,
        options.output,
        Recipe(**{field.name: getattr(options, field.name) for field in fields(Recipe)}),
        backbone=options.backbone,
        weights=options.weights,
        seed=options.seed,
        compact=options.compact,
    )
    print(f"Wrote {options.output}")
    return 0
