"""trtlab export"""

import argparse
from pathlib import Path

from helpers.base.files import check_output_file, refuse_overwriting, write_file
from helpers.solov2 import export_solov2, load_weights
from helpers.solov2.model.config import DEFAULT_SIZE, check_threshold


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, default=Path("solov2.onnx"), help="default: %(default)s")
    parser.add_argument(
        "--weights",
        type=Path,
        help="a file, or a name such as coco-light-r18 (default: the shipped person model)",
    )
    parser.add_argument(
        "--size", type=int, default=DEFAULT_SIZE, help="the input's side (default: %(default)s)"
    )
    parser.add_argument("--batch", type=int, default=1, help="frames at once (default: %(default)s)")
    parser.add_argument(
        "--score-threshold",
        type=float,
        metavar="T",
        help="the engine's default, and the lowest that its decoding is sized for (default: the model's own)",
    )


def execute(options: argparse.Namespace) -> int:
    refuse_overwriting(options.output, options.weights)
    check_output_file(options.output)
    model = load_weights(options.weights)
    if options.score_threshold is not None:
        check_threshold(options.score_threshold)
        model.score_threshold = options.score_threshold
    write_file(options.output, export_solov2(model, options.size, options.batch).SerializeToString())
    print(f"Wrote {options.output}, for input of {options.size}x{options.size}")
    return 0
