"""trtlab explain"""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

from helpers.doctor.explain import explain
from helpers.doctor.explain.log_sources import LIMIT_MIB, log_text, read_up_to_limit
from helpers.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log", metavar="LOG", help=f"a file of up to {LIMIT_MIB} MiB, or - for standard input"
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def execute(options: argparse.Namespace) -> int:
    with nullcontext(sys.stdin.buffer) if options.log == "-" else Path(options.log).open("rb") as stream:
        text = log_text(read_up_to_limit(stream))
    if not text.strip():
        raise InputError("The log is empty. Most errors go to standard error: capture that too, with 2>&1.")
    explanation = explain(text)
    shown = explanation.as_json() if options.json else str(explanation)
    # A quoted line may hold characters that this console's code page lacks.
    encoding = sys.stdout.encoding or "utf-8"
    print(shown.encode(encoding, "replace").decode(encoding))
    return 0
