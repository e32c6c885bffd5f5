"""trtlab compare"""

import argparse
from pathlib import Path

from helpers.regression.comparing import compare_runs
from helpers.regression.terminal import comparison_paragraphs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "base", type=Path, metavar="BASE_DIR", help="a run that you trust, or its record.json"
    )
    parser.add_argument("new", type=Path, metavar="NEW_DIR", help="the run to judge")
    parser.add_argument("--strict", action="store_true", help="also exit with 1 if anything is undecided")


def execute(options: argparse.Namespace) -> int:
    comparison = compare_runs(options.base, options.new)
    print(*comparison_paragraphs(comparison), sep="\n\n")
    return 0 if comparison.passed(options.strict) else 1
