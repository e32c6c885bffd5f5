"""Segmenting a stream or a camera."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TextIO

from helpers.errors import LabError
from helpers.solov2.inference.segmenter import Segmenter
from helpers.solov2.pipeline.loop import Summary, progress_bar, segment_batches
from helpers.solov2.pipeline.recording import open_recording
from helpers.solov2.pipeline.results import open_results
from helpers.video import write_video
from helpers.video.batches import in_batches
from helpers.video.streams.stream import Stream
from helpers.video.writing import VideoWriter


def segment_stream(
    segmenter: Segmenter,
    stream: Stream,
    output: Path | None,
    results: Path | TextIO | None,
    *,
    frames: int | None,
    should_stop: Callable[[], bool],
) -> Summary:
    """Go on until `frames` are done, the source ends or `should_stop`.

    A source that states its end can be read again, and is written as a file's copy is. Any other is
    recorded, to files that must not exist.
    """
    on_gpu, video, is_live = segmenter.runner.device.type == "cuda", stream.video, stream.connector.is_live

    def run(writer: VideoWriter | None, lines: TextIO | None, commit: Callable[[int], object]) -> Summary:
        def advance(count: int) -> None:
            commit(count)
            if is_live:
                bar.set_postfix(dropped=stream.dropped, refresh=False)
            bar.update(count)

        pictures = islice(stream.pictures(should_stop), frames)
        with progress_bar(min(filter(None, (video.expected_frames, frames)), default=None)) as bar:
            return segment_batches(
                segmenter,
                in_batches(pictures, video, segmenter.batch, yuv=on_gpu, pinned=on_gpu),
                writer,
                lines,
                name=stream.name,
                overlap=not is_live,  # Frames would grow old in the queues between the stages.
                yuv=on_gpu,
                advance=advance,
                should_stop=lambda: False,  # The pictures end instead, so none that was taken is lost.
            )

    if stream.connector.states_its_end:
        with ExitStack() as stack:
            lines, writer = stack.enter_context(open_results(results)), None
            if output:
                writer = stack.enter_context(write_video(output, like=video, quick=on_gpu, sound=False))
            return run(writer, lines, lambda count: None)

    file, pipe = (results, None) if isinstance(results, Path) else (None, results)
    recording = None
    try:
        with open_recording(output, file, like=video, quick=on_gpu) as recording:
            return run(recording.writer, recording.lines if file else pipe, recording.commit)
    except OSError as error:
        kept = " and ".join(
            str(path) for path in (output, file) if path and recording and recording.saved_frames
        )
        cause = f"{error.filename or 'The output'} cannot be written: {error.strerror}"
        raise LabError(
            f"The recording stopped. {cause}.{kept and f' What came before is in {kept}.'}"
        ) from error
