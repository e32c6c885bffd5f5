"""trtlab check"""

import argparse
from pathlib import Path

from helpers.checking import check_model
from helpers.cli.build import add_build_options
from helpers.workflow.check.steps import TOLERANCES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = ", ".join(f"{tolerance} for {precision}" for precision, tolerance in TOLERANCES.items())
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    add_build_options(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        help=f"the largest error, relative to an output's peak; default: {defaults}",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE.engine", help="write the engine, if the check passes"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def execute(options: argparse.Namespace) -> int:
    report = check_model(
        options.model,
        precision=options.precision,
        shapes=options.shape,
        inputs=options.inputs,
        tolerance=options.tolerance,
        engine_file=options.output,
        keep_fp32=options.keep_fp32,
    )
    print(report.to_json() if options.json else report)
    return 0 if report.passed else 1
