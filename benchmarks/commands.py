"""Whole commands, from start to exit, beside the least that they could take. A GPU has its own set."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from tabulate import tabulate

from benchmarks.solov2.clips import clip_of
from helpers.assets import DEMO_VIDEO
from helpers.base.gpu import gpu_usable
from helpers.video import read_video
from helpers.video.images import write_image

_TINY = """<ir_version: 10, opset_import: ["" : 18]>
    tiny (float[1, 4] x) => (float[1, 2] y) <float[4, 2] w = {1, -2, 3, -4, 5, -6, 7, -8}> {
    product = MatMul(x, w) y = Softsign(product) }"""
_EVERY_IMPORT = """
import helpers.backends, helpers.cli.check, helpers.cli.segment, helpers.engines
import helpers.solov2.export.int8, helpers.solov2.segmenting
if helpers.engines.tensorrt_installed():
    helpers.engines.import_tensorrt()
"""
_IMPORTS = "Importing torch, onnx and onnxruntime"
_ON_TORCH = "The same with `--backend torch`"
Commands = dict[str, list[str]]


def cpu_commands(folder: Path, frames: int) -> Commands:
    onnx.save(onnx.parser.parse_model(_TINY), folder / "tiny.onnx")
    with read_video(DEMO_VIDEO) as clip:
        write_image(folder / "photo.jpg", next(iter(clip)).pixels)
    found = {
        _IMPORTS: ["-c", "import torch, onnx, onnxruntime"],
        "`segment`, one photo": ["-m", "helpers", "segment", "photo.jpg"],
        "`check`, a model of two nodes": ["-m", "helpers", "check", "tiny.onnx"],
    }
    if frames:
        video = ["-m", "helpers", "segment", str(clip_of(frames + 100)), "--frames", str(frames)]
        found |= {f"`segment`, {frames} frames of 720p": video, _ON_TORCH: [*video, "--backend", "torch"]}
    return found


def gpu_commands() -> Commands:
    return {
        "Importing PyTorch and starting CUDA": ["-c", "import torch; torch.zeros(1, device='cuda')"],
        "`segment`, the demo clip": ["-m", "helpers", "segment", str(DEMO_VIDEO), "--backend", "tensorrt"],
    }


def seconds_of(arguments: list[str], folder: Path, cache: str) -> float:
    """The driver's own cache of compiled kernels is emptied along with ours."""
    caches = {"TRTLAB_CACHE": str(folder / cache), "CUDA_CACHE_PATH": str(folder / cache / "cuda")}
    start = time.perf_counter()
    ran = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=os.environ | caches, capture_output=True, text=True
    )
    if ran.returncode:
        sys.exit(f"{arguments} failed:\n{ran.stderr}")
    return time.perf_counter() - start


def compare(jobs: Commands, folder: Path, rounds: int, cold_rounds: int) -> str:
    """The first command is the baseline. Each cold round has a new cache, and the others use the last."""
    baseline = next(iter(jobs))
    # Untimed, so that no round pays for reading the libraries from the disk or compiling them to bytecode.
    seconds_of(["-c", _EVERY_IMPORT], folder, "untimed")
    caches = [*range(cold_rounds), *[cold_rounds - 1] * rounds]
    times: dict[str, list[float]] = {label: [] for label in jobs}
    for cache in caches:
        for label, arguments in jobs.items():
            times[label].append(seconds_of(arguments, folder, f"cache-{cache}"))
    least, rows = statistics.median(times[baseline][cold_rounds:]), []
    for label, each in times.items():
        cold, warm = statistics.median(each[:cold_rounds]), each[cold_rounds:]
        median = statistics.median(warm)
        rows.append((label, median, min(warm), max(warm), median / least, cold, cold / least))
    headers = ["Command", "Median s", "Least", "Most", "Ratio", "Empty cache s", "Its ratio"]
    return tabulate(rows, headers, "github", floatfmt=".2f")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="in which the commands take turns")
    parser.add_argument("--cold-rounds", type=int, default=1, help="before those, each with an empty cache")
    parser.add_argument("--frames", type=int, default=0, help="with no GPU, also a video of this length")
    options = parser.parse_args()
    if min(options.rounds, options.cold_rounds) < 1:
        parser.error("each kind of round is needed at least once")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        jobs = gpu_commands() if gpu_usable() else cpu_commands(folder, options.frames)
        print(compare(jobs, folder, options.rounds, options.cold_rounds))


if __name__ == "__main__":
    main()
