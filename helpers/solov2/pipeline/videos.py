"""Segmenting a video file."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import islice
from numbers import Integral
from pathlib import Path

from helpers.base.cpu import usable_cores
from helpers.base.files import StrPath, refuse_overwriting
from helpers.base.interrupts import held_interrupts
from helpers.errors import InputError
from helpers.solov2.choices import DECODERS
from helpers.solov2.inference.segmenter import Segmenter
from helpers.solov2.pipeline.loop import Summary, progress_bar, segment_batches
from helpers.solov2.pipeline.results import Destination, open_results
from helpers.video import read_video, write_video
from helpers.video.batches import in_batches
from helpers.video.nvdec import nvdec_batches

_CORES_A_COPIER, _MOST_COPIERS = 4, 3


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
            batches = stack.enter_context(nvdec_batches(video, segmenter.batch, frames, codec_threads))
        else:
            # The decoder's own threads would stand idle while a batch is copied together.
            copiers = _copiers(on_gpu, codec_threads) if overlap else 0
            pictures = islice(video.pictures(), frames)
            made = in_batches(pictures, video, segmenter.batch, yuv=yuv, pinned=on_gpu, copiers=copiers)
            batches = stack.enter_context(closing(made))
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
        finished = time.perf_counter()
    summary.losses += filter(None, [video.damage])
    summary.seconds += (to_close := time.perf_counter() - finished)
    if writer:  # The encoder still held some frames, and an MP4's index is moved to its start.
        summary.stage_seconds["encode"] += to_close
    return summary


def check_decoder(decoder: str, on_gpu: bool) -> None:
    if decoder not in DECODERS:
        raise InputError(f"The decoder is one of {', '.join(DECODERS)}, not {decoder!r}.")
    if decoder == "nvdec" and not on_gpu:
        raise InputError("NVDEC leaves its frames on an NVIDIA GPU, so it needs a backend that runs on one.")


def _copiers(on_gpu: bool, codec_threads: int | None) -> int:
    """One thread copies frames more slowly than many cores decode them, and than a GPU takes them."""
    return max(1, min(_MOST_COPIERS, (codec_threads or usable_cores()) // _CORES_A_COPIER)) if on_gpu else 1
