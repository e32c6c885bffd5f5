"""trtlab run"""

import argparse
import math
from contextlib import suppress
from pathlib import Path

from helpers.errors import InputError
from helpers.regression.planning import plan_jobs
from helpers.regression.run_record import Command, NotebookResult
from helpers.regression.scheduling import claim, run_jobs
from helpers.regression.tolerances import REPEATS

_TIMEOUT = 900


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "notebooks",
        nargs="*",
        metavar="NOTEBOOK",
        help="a file, a folder to search, or a lesson's number such as 2 (default: all lessons)",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for the executed notebooks and the reports"
    )
    parser.add_argument(
        "-p",
        "--parameter",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter in each notebook that has it",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=_TIMEOUT,
        metavar="SECONDS",
        help="for each notebook (default: %(default)s)",
    )
    parser.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="notebooks to run at once (default: 1)"
    )
    parser.add_argument(
        "--repeat",
        type=int,
        default=1,
        metavar="N",
        help=f"run each notebook N times; {REPEATS} lets timings gate",
    )
    parser.add_argument(
        "--require", choices=["gpu"], help="fail if there is no GPU, or a GPU step is skipped"
    )


def execute(options: argparse.Namespace) -> int:
    for name in ("timeout", "jobs", "repeat"):
        if not 0 < getattr(options, name) < math.inf:
            raise InputError(f"--{name} must be a number above 0, not {getattr(options, name):g}.")
    jobs = plan_jobs(options.notebooks, dict(options.parameter), options.out)
    width = max(len(job.name) for job in jobs)

    def announce(result: NotebookResult) -> None:
        skips = f"  {len(result.skipped)} skipped" if result.skipped else ""
        grades = f"  {_score([result])}" if result.exercises else ""
        line = f"{result.name:{width}}  {result.status:11} {result.seconds:4.0f} s{skips}{grades}"
        with suppress(OSError):  # The terminal may have gone, and the reports have it all.
            print(line, *filter(None, [result.error, *result.cuts]), sep="\n    ", flush=True)

    with claim(options.out):
        results = run_jobs(
            jobs,
            options.out,
            command=_command(options),
            timeout=options.timeout,
            at_once=options.jobs,
            repeat=options.repeat,
            require_gpu=options.require == "gpu",
            announce=announce,
        ).notebooks
    if any(result.exercises for result in results):
        print(f"{_score(results)}.")
    if unreached := [name for r in results for name, grade in r.exercises.items() if grade == "not reached"]:
        print(f"Not reached: {', '.join(unreached)}.")
    if options.repeat < REPEATS and any(m.is_timing for result in results for m in result.measurements):
        print(f"To use this run's timings as a baseline for `trtlab compare`, add --repeat {REPEATS}.")
    passed, skipped = sum(r.passed for r in results), sum(len(r.skipped) for r in results)
    print(
        f"Passed: {passed} of {len(results)}. Steps skipped: {skipped}. Report: {options.out / 'index.html'}"
    )
    return 0 if passed == len(results) else 1


def _command(options: argparse.Namespace) -> Command:
    arguments = [*options.notebooks, *(word for pair in options.parameter for word in ("-p", *pair))]
    if options.timeout != _TIMEOUT:
        arguments += ["--timeout", f"{options.timeout:g}"]
    if options.require:
        arguments += ["--require", options.require]
    return Command(folder=str(Path.cwd()), arguments=arguments)


def _score(results: list[NotebookResult]) -> str:
    grades = [grade for result in results for grade in result.exercises.values()]
    return f"{grades.count('passed')} of {len(grades)} exercises passed"
