"""The flags that choose a SOLOv2 model, and how it runs."""

import argparse
from pathlib import Path
from typing import Any

from helpers.base.urls import split_scheme
from helpers.solov2.choices import BACKENDS, DEFAULT_SIZE


def not_url(text: str) -> str:
    if split_scheme(text):
        raise argparse.ArgumentTypeError("give a file's name, not a URL")
    return text


def local_path(text: str) -> Path:
    return Path(not_url(text))


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=BACKENDS, default="auto", help="default: the fastest one here")
    parser.add_argument(
        "--weights",
        type=local_path,
        help="a file, or a name such as coco-light-r18 (default: the shipped person model)",
    )
    parser.add_argument(
        "--engine", type=local_path, help="an engine made by `trtlab export` and `trtlab build`"
    )
    parser.add_argument(
        "--long-side",
        type=int,
        metavar="N",
        help=f"of the network's input, which follows the frame's proportions (default: {DEFAULT_SIZE})",
    )
    parser.add_argument("--size", type=int, metavar="N", help="use one square input for every frame instead")
    parser.add_argument(
        "--precision",
        choices=["fp32", "fp16", "int8"],
        help="default: fp16 on a GPU, but for torch; segment takes int8 on ort-cpu for the shipped model",
    )


def model_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """The flags as keyword arguments of `open_segmenter`."""
    names = "backend", "weights", "engine", "size", "long_side", "precision"
    return {name: getattr(options, name) for name in names}
