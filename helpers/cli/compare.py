"""trtlab compare"""

import argparse
from pathlib import Path

from helpers.regression.comparing import Comparison, compare_runs
from helpers.regression.reruns import deciding_commands
from helpers.regression.run_record import load_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "base", type=Path, metavar="BASE_DIR", help="a run that you trust, or its record.json"
    )
    parser.add_argument("new", type=Path, metavar="NEW_DIR", help="the run to judge")
    parser.add_argument("--strict", action="store_true", help="also exit with 1 if anything is undecided")


def execute(options: argparse.Namespace) -> int:
    base, new = load_run(options.base), load_run(options.new)
    comparison = compare_runs(base, new)
    undecided, regressions = comparison.texts("undecided"), comparison.texts("regression")
    sections = {
        "Versions that changed": [
            f"{name}: {was or 'absent'} -> {now or 'absent'}"
            for name, (was, now) in comparison.versions.items()
        ],
        "Other changes": comparison.texts("other"),
        "Undecided": undecided,
        "To decide, run": undecided
        and deciding_commands(comparison.findings, (options.base, base), (options.new, new)),
        "Regressions": regressions,
    }
    for title, lines in sections.items():
        if lines:
            print(title, *lines, sep="\n  ", end="\n\n")
    if comparison.timings_ignored:
        print(f"Timings do not gate: {comparison.timings_ignored}\n")
    measured = sum(len(result.measurements) for result in base.notebooks)
    counts = f"Notebooks in the baseline: {len(base.notebooks)}; measurements: {measured}"
    print(f"{_headline(comparison)}. {counts}.")
    return 1 if regressions or not comparison.compared or (undecided and options.strict) else 0


def _headline(comparison: Comparison) -> str:
    regressions, undecided = (len(comparison.texts(verdict)) for verdict in ("regression", "undecided"))
    if regressions:
        rest = f". Undecided: {undecided}" if undecided else ""
        return f"{regressions} regression{'s' if regressions > 1 else ''}{rest}"
    if not comparison.compared:
        return "Nothing was compared: no notebook of the baseline passed. Make a new baseline"
    if undecided:
        return f"Undecided: {undecided} measurement{'s need' if undecided > 1 else ' needs'} more runs"
    return "No regressions"
