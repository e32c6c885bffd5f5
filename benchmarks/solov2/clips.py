"""The benchmark's 720p video, and the codecs at work on it with nothing between them."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import av

from helpers.assets import DEMO_VIDEO
from helpers.base.background import in_background
from helpers.video.writing import QUICK_THREADS, QUICK_X264

CLIP_FRAMES = 100
HEIGHT, WIDTH = 720, 1280


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def scratch(name: str) -> Path:
    return Path(_folder().name, name)


@cache
def clip_of(frames: int) -> Path:
    """The demo clip, stretched to 720p and repeated."""
    path = scratch(f"{frames}.mp4")
    if frames == CLIP_FRAMES:
        transcode(DEMO_VIDEO, path, {"preset": "veryfast", "crf": "23"})
    else:
        _repeat(clip_of(CLIP_FRAMES), path, frames // CLIP_FRAMES)
    return path


def transcode(
    source: Path, output: Path, x264: dict[str, str] = QUICK_X264, *, overlap: bool = False, threads: int = 0
) -> int:
    """The frames stay in YUV. With `overlap`, decoding has its own thread. `threads` limits each codec."""
    with (
        av.open(source) as reader,
        av.open(output, "w", container_options={"movflags": "+faststart"}) as writer,  # As ours does.
        ExitStack() as stack,
    ):
        stream = writer.add_stream("libx264", 10, dict(x264), width=WIDTH, height=HEIGHT)
        assert isinstance(stream, av.VideoStream)
        reader.streams.video[0].thread_type = stream.thread_type = "AUTO"
        reader.streams.video[0].thread_count = threads
        stream.codec_context.thread_count = threads or QUICK_THREADS
        frames: Iterable[av.VideoFrame] = reader.decode(video=0)
        count = 0
        for frame in stack.enter_context(in_background(frames, 24)) if overlap else frames:
            frame.pict_type = av.video.frame.PictureType.NONE
            writer.mux(stream.encode(frame))
            count += 1
        writer.mux(stream.encode(None))
    return count


def _repeat(source: Path, output: Path, times: int) -> None:
    with av.open(source) as reader, av.open(output, "w") as writer:
        original = reader.streams.video[0]
        stream = writer.add_stream_from_template(original)
        for turn in range(times):
            reader.seek(0)
            for packet in reader.demux(original):
                if packet.dts is not None and packet.pts is not None and original.duration:
                    packet.pts += turn * original.duration
                    packet.dts += turn * original.duration
                    packet.stream = stream
                    writer.mux(packet)
