"""Segmenting a stream or a camera."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice

from helpers.base.files import StrPath
from helpers.solov2.inference.segmenter import Segmenter
from helpers.solov2.pipeline.files import Summary, progress_bar, segment_batches
from helpers.solov2.pipeline.results import Destination, open_results
from helpers.video import write_video
from helpers.video.batches import in_batches
from helpers.video.live import Stream


def segment_stream(
    segmenter: Segmenter,
    stream: Stream,
    output: StrPath | None,
    results: Destination,
    *,
    frames: int | None,
    should_stop: Callable[[], bool],
) -> Summary:
    """Go on until `frames` are done, the source ends or `should_stop`. Each leaves whole outputs."""
    on_gpu, video = segmenter.runner.device.type == "cuda", stream.video
    pictures = islice(stream.pictures(should_stop), frames)
    with ExitStack() as stack:
        lines = stack.enter_context(open_results(results))
        writer = None
        if output is not None:
            writer = stack.enter_context(write_video(output, like=video, quick=on_gpu, sound=False))
        bar = stack.enter_context(
            progress_bar(min(filter(None, (video.expected_frames, frames)), default=None))
        )

        def advance(count: int) -> None:
            if video.is_live:
                bar.set_postfix(dropped=stream.dropped, refresh=False)
            bar.update(count)

        return segment_batches(
            segmenter,
            in_batches(pictures, video, segmenter.batch, yuv=on_gpu, pinned=on_gpu),
            writer,
            lines,
            name=stream.name,
            overlap=not video.is_live,  # Frames would grow old in the queues between the stages.
            yuv=on_gpu,
            advance=advance,
            should_stop=lambda: False,  # The pictures end instead, so none that was taken is lost.
        )
