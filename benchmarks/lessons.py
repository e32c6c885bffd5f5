"""The lessons under `trtlab run`, one at a time, each from the start of its process to the end."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from tabulate import tabulate

from helpers.base.children import PACKAGE_PARENT
from helpers.regression.run_record import NotebookResult, load_run


def run_lesson(number: int, checkout: Path) -> tuple[NotebookResult, str]:
    """Its result, and a line on its slowest cell."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "helpers", "run", str(number), "--out", folder]
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stdout + done.stderr)
        [result] = load_run(Path(folder)).notebooks
        cells = nbformat.read(Path(folder, f"{result.name}.ipynb"), as_version=4).cells
    slowest = max(cells, key=lambda cell: cell.metadata.papermill.duration)
    return result, f"{slowest.metadata.papermill.duration:4.1f} s  {slowest.source.splitlines()[0][:60]}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.lessons", description=__doc__)
    parser.add_argument("lessons", nargs="*", type=int, default=range(1, 19), help="default: 1 to 18")
    parser.add_argument("--against", type=Path, help="another checkout, which takes turns with this one")
    options = parser.parse_args()
    checkouts = {"Seconds": PACKAGE_PARENT} | ({"The other's": options.against} if options.against else {})
    rows, times = [], []
    for number in options.lessons:
        runs = [run_lesson(number, checkout) for checkout in checkouts.values()]
        times.append([result.seconds for result, _ in runs])
        (ours, slowest), *_ = runs
        rows.append([ours.name, *times[-1], len(ours.skipped), slowest])
        print(ours.name, *times[-1], file=sys.stderr)
    rows.append(["All", *map(sum, zip(*times, strict=True))])
    print(tabulate(rows, ["Lesson", *checkouts, "Steps skipped", "Slowest cell"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
