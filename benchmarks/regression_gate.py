"""Does `trtlab compare` stay quiet over ten equal runs, and catch planted regressions?"""

import argparse
import contextlib
import io
import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

from helpers.cli import main as trtlab
from helpers.digits import digit_net
from helpers.graphs import export_onnx
from helpers.regression.comparing import compare_runs
from helpers.regression.run_record import load_run

NOTEBOOK = Path(__file__).with_suffix(".ipynb")
PLANTED = {
    "30% slowdown": ("Latency", ["-p", "batches", "13"]),
    "2-point loss of accuracy": ("Accuracy", ["-p", "spoilt_answers", "20"]),
}


def quietly(*arguments: object) -> tuple[int, str]:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return trtlab([str(argument) for argument in arguments]), printed.getvalue()


def run(out: Path, *options: object) -> Path:
    status, printed = quietly("run", NOTEBOOK, "--out", out, *options)
    if status:
        sys.exit(printed)
    accuracy, latency = load_run(out).notebooks[0].measurements
    timing = f"median {latency.value:.3f} ms, fastest {latency.fastest:.3f} ms"
    print(f"{out.name:26} {accuracy.value:.1f}%, {timing}")
    return out


def verdict(base: Path, new: Path, measurement: str = "") -> str:
    """On the measurement, or without one on the whole run."""
    findings = compare_runs(base, new).findings
    verdicts = {finding.verdict for finding in findings if measurement in finding.text}
    return next((found for found in ("regression", "undecided") if found in verdicts), "no regression")


def main(folder: Path, runs: int, repeat: int) -> int:
    model = folder / "digits.onnx"
    graph = export_onnx(digit_net(), {"image": torch.zeros(2, 1, 28, 28)}, ["logits"], dynamic_batch=True)
    model.write_bytes(graph.SerializeToString())
    options = ["-p", "model_file", model, "--repeat", repeat]
    equal = [run(folder / f"run {number + 1}", *options) for number in range(runs)]
    counts = {"Equal runs": Counter(verdict(*pair) for pair in itertools.permutations(equal, 2))}
    for name, (measurement, fault) in PLANTED.items():
        planted = run(folder / name, *options, *fault)
        counts[name] = Counter(verdict(base, planted, measurement) for base in equal)

    print(f"\n{load_run(equal[0]).machine}; --repeat {repeat}")
    for name, count in counts.items():
        shown = ", ".join(f"{count[kind]} {kind}" for kind in ("regression", "undecided", "no regression"))
        print(f"{name}, {count.total()} comparisons: {shown}")
    false_alarms = counts["Equal runs"]["regression"]
    misses = sum(counts[name]["no regression"] for name in PLANTED)
    print(f"False alarms: {false_alarms}. Misses: {misses}.")
    return 1 if false_alarms or misses else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10, help="how many equal runs to compare")
    parser.add_argument("--repeat", type=int, default=1, help="passed to `trtlab run`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), options.runs, options.repeat))
