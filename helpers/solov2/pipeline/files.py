"""Segmenting whole files: a video, an image or a folder of images."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, islice
from numbers import Integral
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from helpers.base.background import Item, in_background, releasing_the_gil
from helpers.base.files import StrPath, refuse_overwriting
from helpers.base.interrupts import held_interrupts
from helpers.errors import InputError, LabError
from helpers.measure.timing import StageClock
from helpers.solov2.inference.segmenter import Segmenter
from helpers.solov2.pipeline.results import Destination, open_results, result_lines
from helpers.solov2.pipeline.stages import Stages
from helpers.video import read_video, write_video
from helpers.video.batches import Batch, in_batches
from helpers.video.images import BadImageError, Page, read_pages, write_pages
from helpers.video.nvdec import nvdec_batches
from helpers.video.reading import Picture
from helpers.video.writing import VideoWriter

DECODERS = ("pyav", "nvdec")
_BATCHES_AHEAD, _GROUPS_AHEAD = 3, 2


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


def segment_video(
    segmenter: Segmenter,
    source: StrPath,
    output: StrPath | None,
    results: Destination = None,
    *,
    decoder: str = "pyav",
    frames: int | None = None,
    keep_partial: bool = False,
    overlap: bool = True,
    yuv: bool | None = None,
    replay: bool = True,
    progress: bool | Callable[[int], object] = True,
    name: str | None = None,
    codec_threads: int | None = None,
) -> Summary:
    """Write an annotated video and, to `results`, a line of JSON for each instance.

    With no `output`, nothing is drawn. The `decoder` is pyav, on the CPU, or nvdec, on the GPU.

    `frames` is the most to do. An interrupt leaves earlier outputs as they were. With `keep_partial`, it
    ends the job well instead: the outputs hold what was done, and the summary is marked `interrupted`.

    With `overlap`, decoding, the model and encoding run at once. Without it, each stage is timed alone.
    With `yuv`, the default on a GPU, frames go to the model's device and back in the codecs' own format.
    With `replay`, a GPU replays the steps around the network as CUDA graphs, from the 17th batch on.

    For one of several jobs: `progress` may be a function, which hears of each batch's frames in place of a
    bar; `name` is the results' `source`; and `codec_threads` limits the decoder and the encoder, each.
    """
    if frames is not None and not (isinstance(frames, Integral) and frames > 0):
        raise InputError(f"frames is a whole number above 0, or None for all of them, not {frames!r}.")
    on_gpu = segmenter.runner.device.type == "cuda"
    check_decoder(decoder, on_gpu)
    if output is not None:
        refuse_overwriting(output, source)
    yuv = on_gpu if yuv is None else yuv
    with ExitStack() as stack:
        interrupts = stack.enter_context(held_interrupts()) if keep_partial else []
        stack.callback(interrupts.clear)
        video = stack.enter_context(read_video(source))
        video.stream.thread_count = codec_threads or video.stream.thread_count
        if decoder == "nvdec":
            batches = nvdec_batches(video, segmenter.batch, frames)
        else:
            pictures: Iterator[Picture] = islice(video.pictures(), frames)
            if overlap:  # The decoder's own threads would stand idle while a batch is copied together.
                groups = in_background(_in_groups(pictures, segmenter.batch), _GROUPS_AHEAD)
                pictures = chain.from_iterable(stack.enter_context(groups))
            batches = in_batches(pictures, video, segmenter.batch, yuv=yuv, pinned=on_gpu)
        stream = stack.enter_context(open_results(results, *filter(None, (source, output))))
        writer = None
        if output is not None:
            writer = stack.enter_context(write_video(output, like=video, quick=on_gpu, threads=codec_threads))
        total = min(filter(None, (video.expected_frames, frames)), default=None)
        bar = stack.enter_context(progress_bar(total, shown=bool(progress) and not callable(progress)))
        summary = segment_batches(
            segmenter,
            batches,
            writer,
            stream,
            name=name or Path(source).name,
            overlap=overlap,
            yuv=yuv,
            replay=replay,
            advance=progress if callable(progress) else bar.update,
            should_stop=lambda: bool(interrupts),
        )
        closing = time.perf_counter()
    summary.losses += filter(None, [video.damage])
    summary.seconds += (closing := time.perf_counter() - closing)
    if writer:  # The encoder still held some frames, and an MP4's index is moved to its start.
        summary.stage_seconds["encode"] += closing
    return summary


def check_decoder(decoder: str, on_gpu: bool) -> None:
    if decoder not in DECODERS:
        raise InputError(f"The decoder is one of {', '.join(DECODERS)}, not {decoder!r}.")
    if decoder == "nvdec" and not on_gpu:
        raise InputError("NVDEC leaves its frames on an NVIDIA GPU, so it needs a backend that runs on one.")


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
    if first := next(batches, None):
        # On this thread, where Ctrl-C can end a long build.
        preparing = time.perf_counter()
        segmenter.prepare(*first.frame_shape)
        start += time.perf_counter() - preparing
        batches = chain([first], batches)
    stages = Stages(
        segmenter, writer, clock, with_runs=bool(results), yuv=yuv, overlap=overlap, replay=replay
    )
    with ExitStack() as stack:

        def ahead(items: Iterable[Item]) -> Iterable[Item]:
            return stack.enter_context(in_background(items, _BATCHES_AHEAD)) if overlap else items

        # One thread makes all of PyTorch's calls: two would pass Python's lock back and forth at each call.
        for work in ahead(stages.process(ahead(batches))):
            if summary.frames and should_stop():
                summary.interrupted = True
                break
            stages.encode(work)
            if results:
                with clock.stage("results"):
                    frames = releasing_the_gil(zip(work.sightings, work.run_lengths(), strict=True))
                    lines = (
                        result_lines(name, number, work.batch.frame_shape, *found)
                        for number, found in enumerate(frames, summary.frames)
                    )
                    print("".join(lines), end="", file=results, flush=True)
            summary.frames += len(work.sightings)
            summary.instances += sum(map(len, work.sightings))
            advance(len(work.sightings))
    summary.seconds, summary.stage_seconds = time.perf_counter() - start, dict(clock.seconds)
    return summary


def _in_groups(items: Iterator[Item], size: int) -> Iterator[list[Item]]:
    while group := list(islice(items, size)):
        yield group


def _clocked(items: Iterable[Item], clock: StageClock, stage: str) -> Iterator[Item]:
    source = iter(items)
    while True:
        with clock.stage(stage):
            item = next(source, None)
        if item is None:
            return
        yield item


def segment_images(
    segmenter: Segmenter,
    outputs: dict[Path, Path],
    results: Destination = None,
    *,
    on_bad_image: Callable[[BadImageError], None] | None = None,
) -> Summary:
    """`outputs` maps each image to the file for its annotated copy. Each page of an image is a frame.

    With `on_bad_image`, the job goes on past an image that cannot be used.
    """
    for source, output in outputs.items():
        refuse_overwriting(output, source)
    start, counts = time.perf_counter(), []
    stages = Stages(segmenter, None, StageClock(wait_for_gpu=False), with_runs=bool(results), stills=True)
    with open_results(results, *outputs, *outputs.values()) as stream, progress_bar(len(outputs)) as bar:
        for source, output in outputs.items():
            try:
                counts += _segment_image(stages, source, output, stream)
            except BadImageError as error:
                if not on_bad_image:
                    raise
                bar.clear()
                on_bad_image(error)
            bar.update()
        if not counts:
            raise LabError("None of the images could be used, so nothing was written.")
    return Summary(len(counts), sum(counts), time.perf_counter() - start, {})


def _segment_image(stages: Stages, source: Path, output: Path, stream: TextIO | None) -> list[int]:
    """Return each page's number of instances. An image that fails halfway leaves no results."""
    counts, lines = [], []

    def annotated() -> Iterator[Page]:
        for number, page in enumerate(read_pages(source)):
            drawn, work = stages.annotate(page.pixels)
            counts.append(len(found := work.sightings[0]))
            if stream:
                lines.append(
                    result_lines(source.name, number, work.batch.frame_shape, found, *work.run_lengths())
                )
            yield page._replace(pixels=drawn)

    write_pages(output, annotated())
    if stream:
        print("".join(lines), end="", file=stream, flush=True)
    return counts


def progress_bar(total: int | None, shown: bool = True) -> tqdm:
    # JupyterLab paints standard error red, as if something had gone wrong.
    return tqdm(total=total, unit="frame", file=sys.stdout, mininterval=0.5, disable=not shown)
