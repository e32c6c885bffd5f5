"""trtlab build"""

import argparse
import sys
from pathlib import Path

from helpers.graphs.precision.conversion import PRECISIONS
from helpers.workflow.build import build_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("-o", "--output", type=Path, help="default: MODEL.engine")
    add_build_options(parser)


def add_build_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="fp32",
        help="fp32 (the default) keeps the graph's own types, INT8 Q/DQ included; the others convert it",
    )
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME:MIN:OPT:MAX",
        help="the range of a dynamic input, such as image:1x3x224x224:8x3x224x224:32x3x224x224",
    )
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE.npz",
        help="real data: an array for each input, by name, or a .npy file for one input; int8 needs it",
    )
    parser.add_argument(
        "--keep-fp32", action="append", default=[], metavar="NODE", help="a node to leave unconverted"
    )


def execute(options: argparse.Namespace) -> int:
    output = options.output or options.model.parent / f"{options.model.stem}.engine"
    choices = options.precision, options.shape, options.inputs, options.keep_fp32
    print(build_file(options.model, output, *choices, progress=sys.stdout.isatty()))
    return 0
