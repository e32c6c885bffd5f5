"""Running the stages over any source of frames, and summing the run up."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from typing import TextIO

from tqdm import tqdm

from helpers.base.background import Item, in_background
from helpers.measure.timing import StageClock
from helpers.solov2.inference.segmenter import Segmenter
from helpers.solov2.pipeline.results import result_lines
from helpers.solov2.pipeline.stages import Stages
from helpers.solov2.pipeline.warm_up import prepare_for
from helpers.video.batches import Batch
from helpers.video.writing import VideoWriter

_BATCHES_AHEAD = 3


@dataclass
class Summary:
    frames: int
    instances: int
    seconds: float
    stage_seconds: dict[str, float]
    """Over all frames. Stages that overlap add up to more than `seconds`."""
    interrupted: bool = False
    """An interrupt cut the job short, and the outputs hold only the first `frames`."""
    losses: list[str] = field(default_factory=list)
    """What of the input was damaged or lost, in words."""

    @property
    def frames_per_second(self) -> float:
        return self.frames / self.seconds


def segment_batches(
    segmenter: Segmenter,
    batches: Iterable[Batch],
    writer: VideoWriter | None,
    results: TextIO | None,
    *,
    name: str,
    overlap: bool,
    yuv: bool,
    replay: bool = True,
    advance: Callable[[int], object],
    should_stop: Callable[[], bool],
) -> Summary:
    """The pipeline, for any source of frames. `name` is the results' `source`.

    `advance` hears of each batch's frames once they are written. The time leaves out building an engine.
    """
    start, clock = time.perf_counter(), StageClock(wait_for_gpu=not overlap)
    summary, batches = Summary(0, 0, 0, {}), _clocked(batches, clock, "decode")
    stages = Stages(
        segmenter, writer, clock, with_runs=bool(results), yuv=yuv, overlap=overlap, replay=replay
    )
    if first := next(batches, None):
        preparing = time.perf_counter()
        prepare_for(first, stages)
        start += time.perf_counter() - preparing
        batches = chain([first], batches)
    with ExitStack() as stack:

        def ahead(items: Iterable[Item]) -> Iterable[Item]:
            return stack.enter_context(in_background(items, _BATCHES_AHEAD)) if overlap else items

        # One thread makes all of PyTorch's calls: two would pass the GIL back and forth at each call.
        works = stages.process(ahead(batches))
        # So would a thread that only wrote results. An encoder works outside the GIL.
        for work in ahead(works) if writer else works:
            if summary.frames and should_stop():
                summary.interrupted = True
                break
            stages.encode(work)
            if results:
                with clock.stage("results"):
                    frames = zip(work.detections, work.run_lengths(), strict=True)
                    lines = (
                        result_lines(name, number, work.batch.frame_shape, *found)
                        for number, found in enumerate(frames, summary.frames)
                    )
                    print("".join(lines), end="", file=results, flush=True)
            summary.frames += len(work.detections)
            summary.instances += sum(map(len, work.detections))
            advance(len(work.detections))
    summary.seconds, summary.stage_seconds = time.perf_counter() - start, dict(clock.seconds)
    return summary


def _clocked(items: Iterable[Item], clock: StageClock, stage: str) -> Iterator[Item]:
    source = iter(items)
    while True:
        with clock.stage(stage):
            item = next(source, None)
        if item is None:
            return
        yield item


def progress_bar(total: int | None, shown: bool = True) -> tqdm:
    # JupyterLab paints standard error red, as if something had gone wrong.
    return tqdm(total=total, unit="frame", file=sys.stdout, mininterval=0.5, disable=not shown)
