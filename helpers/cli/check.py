"""trtlab check"""

import argparse
from pathlib import Path

from helpers.checking import check_model
from helpers.cli.options.onnx_model import add_build_options, build_options
from helpers.workflow.preparation.request import TOLERANCES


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
        options.model, tolerance=options.tolerance, engine_file=options.output, **build_options(options)
    )
    print(report.to_json() if options.json else report)
    return 0 if report.passed else 1
