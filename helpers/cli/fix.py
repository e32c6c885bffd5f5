"""trtlab fix"""

import argparse
from pathlib import Path

from helpers.workflow.fix.steps import TOLERANCE, fix_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("-o", "--output", type=Path, metavar="NEW.onnx", help="default: MODEL.fixed.onnx")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME:MIN:OPT:MAX",
        help="the range of a dynamic input, to compare the two models at; default: guessed",
    )
    parser.add_argument(
        "--inputs", type=Path, metavar="FILE.npz", help="an array for each input, by name; default: random"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        default=TOLERANCE,
        help=f"the largest error, relative to an output's peak; default: {TOLERANCE}",
    )


def execute(options: argparse.Namespace) -> int:
    output = options.output or options.model.parent / f"{options.model.stem}.fixed.onnx"
    result = fix_model(
        options.model, output, shapes=options.shape, inputs=options.inputs, tolerance=options.tolerance
    )
    print(result)
    return 0 if result.passed else 1
