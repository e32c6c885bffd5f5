"""Store what the lessons' GPU cells gave in a `trtlab run`, for readers who have no GPU."""

import argparse
import json
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import nbformat

from helpers.assets import GPU_OUTPUTS
from helpers.base.files import write_file
from helpers.book.lessons import lesson_paths
from helpers.book.runtime.needs import needs_gpu
from helpers.book.runtime.skipping import NEEDS_LINE, SKIP_METADATA, fingerprint, recordings
from helpers.regression.run_record import load_run


def gpu_cells(notebook: Path) -> Iterator[Any]:
    for cell in nbformat.read(notebook, as_version=4).cells:
        if cell.cell_type == "code" and (found := NEEDS_LINE.match(cell.source)) and needs_gpu(found["need"]):
            yield cell


def ran_well(cell: Any) -> bool:
    skipped = any(SKIP_METADATA in output.get("metadata", {}) for output in cell.outputs)
    return cell.metadata.papermill.status == "completed" and not skipped


def bundles(cell: Any) -> list[dict[str, str]]:
    """The cell's outputs as display data, with the pieces of a stream joined and its warnings left out."""
    shown: list[dict[str, str]] = []
    for printed, outputs in groupby(cell.outputs, key=lambda output: output.output_type == "stream"):
        if not printed:
            shown += [output.data for output in outputs]
        elif text := "".join(output.text for output in outputs if output.name == "stdout").rstrip():
            shown.append({"text/plain": re.sub(r".*\r", "", text)})  # A progress bar's last state.
    return shown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder that `trtlab run --require gpu` wrote")
    run = parser.parse_args().run
    record = load_run(run)
    if changed := [result.name for result in record.notebooks if result.parameters.keys() - {"output_dir"}]:
        parser.error(f"A recording stands for a lesson's defaults, and {changed[0]} ran with -p.")
    card = record.machine.gpu
    known = recordings() | {
        fingerprint(cell.source): {"card": card, "outputs": bundles(cell)}
        for notebook in run.glob("*.ipynb")
        for cell in filter(ran_well, gpu_cells(notebook))
    }
    current = {}
    for lesson in lesson_paths():
        for cell in gpu_cells(lesson):
            if (key := fingerprint(cell.source)) in known:
                current[key] = known[key]
            else:
                print(f"No recording for {lesson.name}: {cell.source.splitlines()[0]}")
    write_file(GPU_OUTPUTS, f"{json.dumps(current, indent=1)}\n".encode())
    print(f"{len(current)} cells are recorded. Now refresh the lessons' stored outputs.")


if __name__ == "__main__":
    main()
