"""From a 720p file to an annotated H.264 file, or to results alone."""

import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools import mask as coco_mask

from benchmarks.solov2.clips import CLIP_FRAMES, HEIGHT, WIDTH, clip_of, scratch, transcode
from helpers.base.children import run_child
from helpers.measure import time_calls
from helpers.runner import Runner
from helpers.solov2 import Instances, Segmenter, letterbox, open_segmenter, segment_video
from helpers.solov2.model.config import DEFAULT_SIZE
from helpers.solov2.pipeline.loop import Summary
from helpers.solov2.weights.files import PERSON_THRESHOLD
from helpers.video import read_video
from helpers.video.batches import in_batches
from helpers.video.nvdec import nvdec_batches

BATCH = 8
CHECKED_FRAMES = 400  # Long enough for the last repeat of the clip to be replayed.
_THREADS = {
    "decoding": ["decode"],
    "PyTorch's": ["resize", "network", "enlarge masks", "track", "draw", "wait for the GPU"],
    "writing": ["encode", "results", "wait for pictures"],
}
Job = Callable[[], Summary | int]


def measure_video(frames: int, runs: int) -> None:
    print(f"\n720p file to annotated file, {frames} frames")
    codecs = partial(transcode, clip_of(frames), scratch("plain.mp4"))
    jobs: dict[str, Job] = {
        "Decode and encode alone": codecs,
        "The same, decoding on its own thread": partial(codecs, overlap=True),
        "The same, with x264's usual CRF": partial(codecs, {"preset": "ultrafast", "crf": "23"}),
        "Ours": _checked_job(frames, video=True),
        "Ours, without replay": _checked_job(frames, video=True, replay=False),
    }
    rates = _take_turns(jobs, frames, runs)
    _print_ratios(rates, "Decode and encode alone", rates["Decode and encode alone"])


def measure_results(frames: int, runs: int) -> None:
    print(f"\n720p file to results, with no video written, {frames} frames")
    jobs: dict[str, Job] = {
        "Decode alone": partial(_decode, frames, "pyav"),
        "Ours": _checked_job(frames, video=False),
        "Ours, without replay": _checked_job(frames, video=False, replay=False),
    }
    _print_ratios(_take_turns(jobs, frames, runs), "the engine", _engine_rate())
    alone = segment_video(
        _segmenter(), clip_of(1000), None, scratch("out.jsonl"), overlap=False, progress=False
    )
    print("  Each stage alone, until the GPU has finished it:")
    _print_profile(alone)


def measure_nvdec(frames: int, runs: int) -> None:
    print(f"\nDecoding on NVDEC, {frames} frames")
    jobs: dict[str, Job] = {
        "Decode alone": partial(_decode, frames, "nvdec"),
        "Ours, to results": _checked_job(frames, video=False, decoder="nvdec"),
        "Ours, to an annotated file": _checked_job(frames, video=True, decoder="nvdec"),
    }
    _print_ratios(_take_turns(jobs, frames, runs), "the engine", _engine_rate())


def measure_memory(frames: int) -> None:
    print("\nA new process, with the caches full, writing a video and results")
    _segmenter()
    peaks = []
    for length in (round(frames / 10, -2), round(frames / 10, -2) * 10):
        command = [sys.executable, "-m", "benchmarks.solov2.fresh_start", str(clip_of(int(length)))]
        child = run_child(command)
        assert child.returncode == 0, child
        done, first, host, gpu = json.loads(child.stdout.splitlines()[-1])
        assert done == length
        print(f"  {done:5} frames: ready in {first:.1f} s; peaks of {host:.0f} MiB host, {gpu:.0f} MiB GPU")
        peaks.append((host, gpu))
    print("  Ten times as long: {:+.1%} host, {:+.1%} GPU".format(*np.divide(peaks[1], peaks[0]) - 1))


def measure_textbook() -> None:
    eager = open_segmenter(backend="torch", size=DEFAULT_SIZE)
    eager(np.zeros((HEIGHT, WIDTH, 3), np.uint8))  # Warm up.
    print(f"\nThe textbook loop, {CLIP_FRAMES} frames")
    loop = partial(_textbook_loop, eager.runner, clip_of(CLIP_FRAMES), scratch("textbook.mp4"))
    _take_turns({"OpenCV, eager PyTorch, NumPy": loop}, CLIP_FRAMES, 1)


@cache
def _segmenter() -> Segmenter:
    segmenter = open_segmenter(backend="tensorrt", batch=BATCH)
    segmenter.prepare(HEIGHT, WIDTH)
    return segmenter


@cache
def _references() -> dict[int, tuple[np.ndarray, Instances]]:
    pytorch = open_segmenter(backend="torch", score_threshold=PERSON_THRESHOLD + 0.05)
    with read_video(clip_of(CLIP_FRAMES)) as clip:
        return {n: (frame.pixels, pytorch(frame.pixels)) for n, frame in islice(enumerate(clip), 0, None, 7)}


def _checked_job(frames: int, *, video: bool, decoder: str = "pyav", replay: bool = True) -> Job:
    """The same job on a shorter clip must first give PyTorch's masks, or paint just where they are."""
    output, results = (scratch("out.mp4"), None) if video else (None, scratch("out.jsonl"))

    def job(length: int) -> Summary:
        return segment_video(
            _segmenter(), clip_of(length), output, results, decoder=decoder, replay=replay, progress=False
        )

    people_a_frame = job(CHECKED_FRAMES).instances / CHECKED_FRAMES
    (check_pictures if video else _check_results)(scratch("out.mp4" if video else "out.jsonl"))
    clip_of(frames)

    def timed() -> Summary:
        summary = job(frames)
        assert abs(summary.instances / frames / people_a_frame - 1) < 0.01, summary
        return summary

    return timed


def _check_results(path: Path) -> None:
    found = defaultdict(list)
    for entry in map(json.loads, path.read_text().splitlines()):
        found[entry["frame"] - CHECKED_FRAMES + CLIP_FRAMES].append(entry["segmentation"])
    ious = [
        coco_mask.iou(known.segmentations(), found[n], [False] * len(found[n])).max(1)
        for n, (_, known) in _references().items()
    ]
    assert np.concatenate(ious).mean() >= 0.95, ious


def check_pictures(path: Path) -> None:
    with read_video(path) as written:
        for n, picture in enumerate(written.pictures(), CLIP_FRAMES - CHECKED_FRAMES):
            if n in _references():
                original, known = _references()[n]
                change = np.abs(written.as_rgb(picture.decoded).astype(np.int16) - original).max(2)
                masks = known.masks.cpu().numpy()
                assert all(np.median(change[mask]) > 20 for mask in masks), f"a person is bare in frame {n}"
                assert np.percentile(change[~masks.any(0)], 90) < 16, f"frame {n} is changed elsewhere"
    assert n == CLIP_FRAMES - 1


def _decode(frames: int, decoder: str) -> int:
    with read_video(clip_of(frames)) as clip, ExitStack() as stack:
        if decoder == "nvdec":
            batches = stack.enter_context(nvdec_batches(clip, BATCH))
        else:
            batches = in_batches(clip.pictures(), clip, BATCH, yuv=True, pinned=True, copiers=3)
        return sum(len(batch.times) for batch in batches)


def _engine_rate() -> float:
    segmenter, frames = _segmenter(), np.stack([frame for frame, _ in _references().values()][:BATCH])
    images = letterbox(torch.tensor(frames, device=segmenter.runner.device), segmenter.prepare(HEIGHT, WIDTH))
    return 1000 * BATCH / time_calls(partial(segmenter.run, images), warmup=20, runs=100).median_ms


def _take_turns(jobs: dict[str, Job], frames: int, runs: int) -> dict[str, float]:
    """Each job's median frames a second. In turns, so that a busy spell slows them all alike."""
    trials: dict[str, list[tuple[float, float, Any]]] = defaultdict(list)
    for _ in range(runs):
        for name, job in jobs.items():
            for output in ("out.mp4", "plain.mp4"):  # Replacing a file would add the disk's time.
                scratch(output).unlink(missing_ok=True)
            start, cpu_start = time.perf_counter(), time.process_time()
            outcome = job()
            seconds = time.perf_counter() - start
            assert frames == (outcome if isinstance(outcome, int) else outcome.frames)
            trials[name].append((frames / seconds, (time.process_time() - cpu_start) / seconds, outcome))
    medians = {}
    for name, tried in trials.items():
        rates = [rate for rate, *_ in tried]
        medians[name], cores, outcome = tried[rates.index(statistics.median_low(rates))]
        spread = f"({min(rates):.0f} to {max(rates):.0f})"
        print(f"  {name:<38} {medians[name]:6.0f} frames/s {spread}, on {cores:.1f} cores", flush=True)
        if isinstance(outcome, Summary):
            _print_profile(outcome)
    return medians


def _print_profile(summary: Summary) -> None:
    """A thread that is never idle sets the pace, unless it is waiting for the GPU."""
    threads = dict(_THREADS)
    if "encode" not in summary.stage_seconds:
        threads["PyTorch's"] = threads["PyTorch's"] + threads.pop("writing")
    for thread, stages in threads.items():
        spent = {name: summary.stage_seconds[name] for name in stages if name in summary.stage_seconds}
        spent["idle"] = summary.seconds - sum(spent.values())
        parts = ", ".join(f"{name} {1000 * seconds / summary.frames:.2f}" for name, seconds in spent.items())
        print(f"      {thread} thread, ms a frame: {parts}", flush=True)


def _print_ratios(rates: dict[str, float], against: str, rate: float) -> None:
    for name in filter(lambda name: name.startswith("Ours"), rates):
        print(f"  {name}: {rates[name] / rate:.0%} of {against.lower()} ({rate:.0f} frames/s)", flush=True)


def _textbook_loop(runner: Runner, source: Path, output: Path) -> int:
    """OpenCV reads, the eager model runs, NumPy draws, OpenCV writes (MPEG-4: its wheels have no H.264)."""
    import cv2

    reader = cv2.VideoCapture(str(source))
    writer = cv2.VideoWriter(str(output), cv2.VideoWriter.fourcc(*"mp4v"), 10, (1280, 720))
    colours = np.random.default_rng(0).integers(0, 256, (100, 3))
    count = 0
    while (frame := reader.read()[1]) is not None:
        square = np.full((1, 704, 704, 3), 114, np.uint8)
        square[0, :396] = cv2.resize(frame, (704, 396))[..., ::-1]
        outputs = runner({"image": torch.from_numpy(square)})
        masks = outputs["masks"][outputs["scores"] > 0.5].cpu().numpy()
        for probabilities, colour in zip(masks, colours, strict=False):
            mask = cv2.resize(probabilities[:99], (1280, 720)) > 0.5
            frame[mask] = frame[mask] * 0.5 + colour * 0.5
        writer.write(frame)
        count += 1
    writer.release()
    return count
