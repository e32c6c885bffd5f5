"""A worker that loads the model once, and then segments one video after another."""

import logging
import os
import platform
import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any, NamedTuple

import torch

from helpers.errors import InputError, LabError
from helpers.solov2.distributed.receipts import Counts
from helpers.solov2.inference.segmenter import open_segmenter
from helpers.solov2.pipeline.videos import check_decoder, segment_video

_REPORT_SECONDS = 0.25


class Task(NamedTuple):
    """Its paths are absolute, since a worker has a current folder of its own."""

    name: str
    source: Path
    output: Path | None
    results: Path | None


class Outcome(NamedTuple):
    result: Counts | str
    """Or why the video could not be done."""
    warnings: list[str]


class Worker:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._warnings: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logging.getLogger("helpers").addHandler(QueueHandler(self._warnings))

    def load(self, model: dict[str, Any], decoder: str, threads: int, shared: Path) -> str:
        """`model` is for `open_segmenter`. Returns its backend and precision."""
        if not shared.is_dir():
            raise InputError(
                f"The node {platform.node()} cannot see {shared.parent}. All nodes must share it."
            )
        os.environ["ORT_INTRA_OP_NUM_THREADS"] = str(threads)
        torch.set_num_threads(threads)
        self._segmenter = open_segmenter(**model)
        on_gpu = self._segmenter.runner.device.type == "cuda"
        check_decoder(decoder, on_gpu)
        if on_gpu:
            torch.set_num_threads(1)  # The cores are for the codecs.
        return self._segmenter.runs_on

    def segment(self, task: Task, options: dict[str, Any]) -> Iterator[int | Outcome]:
        """`options` is for `segment_video`. Yields the frames done so far, now and then, and the outcome."""
        done = 0

        def advance(frames: int) -> None:
            nonlocal done
            done += frames

        files = task.source, task.output, task.results
        job = self._thread.submit(
            segment_video, self._segmenter, *files, name=task.name, progress=advance, **options
        )
        while not wait([job], _REPORT_SECONDS).done:
            yield done
        try:
            summary = job.result()
            result: Counts | str = Counts(summary.frames, summary.instances, *summary.losses)
        except (LabError, OSError) as error:
            result = str(error)
        yield Outcome(result, [self._warnings.get().getMessage() for _ in range(self._warnings.qsize())])
