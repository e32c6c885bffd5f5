"""Eight videos on one GPU, against as many plain transcodes at once."""

import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.solov2.clips import CLIP_FRAMES, clip_of, scratch
from benchmarks.solov2.video import BATCH, CHECKED_FRAMES, check_pictures
from helpers.base.children import child_process, run_child
from helpers.solov2.distributed.actor import Task
from helpers.solov2.distributed.pool import WorkerPool
from helpers.solov2.distributed.processes import local_workers
from helpers.solov2.distributed.receipts import Counts
from helpers.solov2.distributed.workers import share_out
from helpers.video import read_video

VIDEOS = 8
BACKEND = "tensorrt"


def measure(frames: int, runs: int) -> None:
    print(f"\n{VIDEOS} 720p files of {frames} frames to annotated files, on {VIDEOS} workers")
    with working_pool() as pool, transcoders(frames) as transcode:
        people_a_frame = check(pool)
        share = pool.options["codec_threads"]
        jobs = {f"Plain transcodes, {n or 'default'} threads": partial(transcode, n) for n in (share, 0)}
        jobs["Ours"] = partial(segment, pool, frames, people_a_frame)
        rates = take_turns(jobs, frames, runs)
    ours, plain = rates.pop("Ours"), max(rates.values())
    print(
        f"  Start-up left out: {ours / plain:.0%} of the faster transcodes ({plain:.0f} frames/s)", flush=True
    )
    measure_whole(frames, runs, share if plain == next(iter(rates.values())) else 0)


def measure_whole(frames: int, runs: int, threads: int = 0) -> None:
    """`threads` is for each codec of the plain transcodes."""
    print(f"\nFrom start to exit: {VIDEOS} 720p files of {frames} frames, on {VIDEOS} workers")
    clip_of(frames)
    command(CLIP_FRAMES, 1)  # Fills the caches.
    outputs: list[Path] = []

    def fresh_transcodes() -> None:
        with transcoders(frames) as transcode:
            transcode(threads)

    whole = {
        "Plain transcodes, from nothing": fresh_transcodes,
        "The command": lambda: outputs.extend(command(frames, VIDEOS)),
    }
    plain, ours = take_turns(whole, frames, runs).values()
    for output in outputs:
        with read_video(output) as written:
            assert written.expected_frames == frames
    print(f"  Start-up counted, with the caches full: {ours / plain:.0%}", flush=True)


class LoadedPool(WorkerPool):
    """Waits until each worker has loaded its model. The command starts with the first."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        while self._loading:
            for worker, news in self._workers.news(1):
                self._hear_without_task(worker, news)


@contextmanager
def working_pool() -> Iterator[WorkerPool]:
    """The command's own workers, kept between jobs."""
    with local_workers(use_gpus=True) as workers:
        share = share_out(workers.resources(), VIDEOS, VIDEOS, use_gpus=True)
        (folder := scratch("pool")).mkdir()
        yield LoadedPool(workers, share, folder, {"backend": BACKEND, "batch": BATCH}, {"decoder": "pyav"})


def check(pool: WorkerPool) -> float:
    """Each worker must paint just where PyTorch finds people. Returns the people in a frame."""
    outputs, counts = zip(*_run(pool, CHECKED_FRAMES), strict=True)
    check_pictures(outputs[0])
    with ThreadPoolExecutor(VIDEOS) as threads:
        list(threads.map(check_pictures, outputs[1:]))
    return counts[0].instances / CHECKED_FRAMES


def segment(pool: WorkerPool, frames: int, people_a_frame: float) -> None:
    for _, counts in _run(pool, frames):
        assert abs(counts.instances / frames / people_a_frame - 1) < 0.01, counts


def _run(pool: WorkerPool, frames: int) -> Iterator[tuple[Path, Counts]]:
    tasks = [Task(str(number), clip_of(frames), Path("out.mp4"), None) for number in range(VIDEOS)]
    for task, (counts, _) in pool.run(tasks, lambda: None, keep_workers=True):
        assert task.output and isinstance(counts, Counts) and counts.frames == frames, counts
        yield task.output, counts


def command(frames: int, videos: int) -> list[Path]:
    (folder := scratch(f"job-{time.monotonic_ns()}")).mkdir()
    names = [f"{number}.mp4" for number in range(videos)]
    for name in names:
        os.link(clip_of(frames), folder / name)
    flags = ["-o", str(folder / "out"), "--workers", str(videos), "--backend", BACKEND]
    child = run_child(
        [sys.executable, "-m", "helpers", "segment", *(folder / name for name in names), *flags]
    )
    assert child.returncode == 0, child
    return [folder / "out" / name for name in names]


@contextmanager
def transcoders(frames: int) -> Iterator[Callable[[int], None]]:
    """Processes that have started, and a function that has each transcode once, on so many threads."""
    program: list[Any] = [sys.executable, "-m", "benchmarks.solov2.plain_transcode", clip_of(frames)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        children: list[Any] = [
            stack.enter_context(child_process([*program, scratch(f"plain-{number}.mp4")], **pipes))
            for number in range(VIDEOS)
        ]

        def transcode(threads: int) -> None:
            for child in children:
                print(threads, file=child.stdin, flush=True)
            assert all(int(child.stdout.readline()) == frames for child in children)

        assert all(child.stdout.readline() == "ready\n" for child in children)
        yield transcode


def take_turns(jobs: dict[str, Any], frames: int, runs: int) -> dict[str, float]:
    """Each job's median frames a second, over all videos."""
    trials = defaultdict(list)
    for _ in range(runs):
        for name, job in jobs.items():
            psutil.cpu_percent()
            start = time.perf_counter()
            job()
            trials[name].append((time.perf_counter() - start, psutil.cpu_percent()))
    rates = {}
    for name, tried in trials.items():
        seconds, busy = statistics.median_low(tried)
        rates[name] = VIDEOS * frames / seconds
        spread = f"{seconds:.1f} s ({min(tried)[0]:.1f} to {max(tried)[0]:.1f})"
        print(f"  {name:<38} {rates[name]:6.0f} frames/s, {spread}, CPU {busy:.0f}% busy", flush=True)
    return rates
