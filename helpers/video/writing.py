"""Encoding a video, with the codecs that its extension calls for and the audio of its source."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, VideoReformatter
from PIL import Image

from helpers.base.files import StrPath, replacing
from helpers.errors import InputError
from helpers.video.audio import AudioCopier
from helpers.video.reading import Frame, VideoReader, open_container

_BT709 = 1  # FFmpeg's number for these primaries, transfer curve and matrix alike.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Format:
    encoder: str
    options: dict[str, str]
    audio: tuple[str, ...]
    """The codecs that are copied. Any other becomes the first."""
    time_base: Fraction | None = Fraction(1, 90_000)
    """None where the container counts in whole frames."""
    container_options: dict[str, str] = field(default_factory=dict)
    threads: int = 0
    """0 lets the encoder choose."""
    thread_type: str = "AUTO"


_X264 = {"preset": "veryfast", "crf": "23"}
# A fixed quantizer spares the one thread that feeds the others. At 24 frames a second, this
# one gives the size and the quality of CRF 23.
QUICK_X264 = {"preset": "ultrafast", "qp": "20"}
QUICK_THREADS = 8  # x264 would take 24 on 16 cores, which at its fastest preset is slower.
_VP9 = {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "crf": "30", "b": "0"}
# An index at the start lets a browser play before it has the whole file.
_MP4 = _Format("libx264", _X264, ("aac", "mp3"), container_options={"movflags": "+faststart"})
_FORMATS = {
    ".mp4": _MP4,
    ".mov": _MP4,
    ".mkv": _Format("libx264", _X264, ("aac", "mp3", "opus", "vorbis", "flac")),
    ".webm": _Format("libvpx-vp9", _VP9, ("opus", "vorbis")),
    ".ts": _Format("libx264", _X264, ("aac", "mp3")),
    # AVI cannot say that frames are stored out of order, so it gets no B-frames.
    ".avi": _Format("libx264", _X264 | {"bf": "0"}, ("mp3",), time_base=None),
    ".gif": _Format("gif", {}, (), time_base=Fraction(1, 100)),
}
VIDEO_SUFFIXES = tuple(_FORMATS)
# For a recording: the encoder holds no frame back, and the muxer no more than half a second.
_NO_DELAY = {"libx264": {"tune": "zerolatency"}, "libvpx-vp9": {"lag-in-frames": "0"}}
_IN_FRAGMENTS = {
    "flush_packets": "1",
    "movflags": "empty_moov+default_base_moof",
    "frag_duration": "500000",
    "cluster_time_limit": "500",
}


class VideoWriter:
    def __init__(
        self,
        container: av.container.OutputContainer,
        kind: _Format,
        like: VideoReader,
        audio: av.AudioStream | None,
    ) -> None:
        self._container, self._like = container, like
        stream = container.add_stream(kind.encoder, like.rate, dict(kind.options))
        assert isinstance(stream, av.VideoStream)
        self._stream, self._codec = stream, stream.codec_context
        self._time_base = self._codec.time_base = stream.time_base = kind.time_base or 1 / like.rate
        self._duration = max(1, round(1 / like.rate / self._time_base))
        self._is_gif = kind.encoder == "gif"
        self._codec.pix_fmt = "pal8" if self._is_gif else "yuv420p"
        self._codec.colorspace = self._codec.color_primaries = self._codec.color_trc = _BT709
        if like.stream.color_primaries == ColorPrimaries.BT2020:
            # HDR pixels are not converted, so a player must still be told what they mean.
            self._codec.color_primaries = like.stream.color_primaries
            self._codec.color_trc = like.stream.color_trc
        self._codec.color_range = ColorRange.MPEG
        self._codec.thread_type, self._codec.thread_count = kind.thread_type, kind.threads
        self._reformatter = VideoReformatter()
        self._audio = AudioCopier(audio, like.start, container, kind.audio) if audio else None
        self._time: Fraction | None = None
        self._stamp = -1

    def write(self, frame: Frame) -> None:
        if self._time is None:
            # yuv420p needs even sides, so an odd one is stretched by a pixel.
            sides = frame.pixels.shape[:2]
            self._codec.height, self._codec.width = (n if self._is_gif else n + n % 2 for n in sides)
        self._encode(_with_palette(frame.pixels) if self._is_gif else self._as_yuv(frame.pixels), frame.time)

    def takes_yuv(self, height: int, width: int) -> bool:
        return not self._is_gif and height % 2 == width % 2 == 0

    def write_yuv(self, planes: np.ndarray, time: Fraction) -> None:
        """Write a frame that `to_yuv` made."""
        picture = av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")
        picture.colorspace, picture.color_range = _BT709, ColorRange.MPEG
        if self._time is None:
            self._codec.height, self._codec.width = picture.height, picture.width
        self._encode(picture, time)

    def _encode(self, picture: av.VideoFrame, time: Fraction) -> None:
        # Two frames closer than the container can tell apart must both be kept.
        self._time, self._stamp = time, max(round(time / self._time_base), self._stamp + 1)
        picture.pts, picture.time_base = self._stamp, self._time_base
        self._mux(self._stream.encode(picture))
        if self._audio:
            self._audio.copy_until(time)

    def flush(self) -> None:
        if self._time is None:
            raise InputError(f"No frame of {self._like.path} was written.")
        self._mux(self._stream.encode(None))
        if self._audio:
            # Audio may outlast the pictures, but the first part of a video gets only its own.
            is_whole = self._time == self._like.last_time
            self._audio.copy_until(math.inf if is_whole else self._time + 1 / self._like.rate)
            self._audio.flush()

    def _mux(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            # Without a duration the last frame would be shown for no time at all.
            packet.duration = self._duration
            try:
                self._container.mux(packet)
            except av.ArgumentError as error:
                raise InputError(
                    f"{self._like.path} may be damaged: the output cannot hold the times of its frames."
                ) from error

    def _as_yuv(self, pixels: np.ndarray) -> av.VideoFrame:
        return self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), format="rgb24"),
            self._codec.width,
            self._codec.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )


def _with_palette(pixels: np.ndarray) -> av.VideoFrame:
    image = Image.fromarray(pixels).quantize(method=Image.Quantize.FASTOCTREE)
    colours = np.reshape(image.getpalette() or [], (-1, 3))
    argb = np.full((256, 4), 255, np.uint8)
    argb[: len(colours), 1:] = colours
    return av.VideoFrame.from_ndarray((np.array(image), argb), format="pal8")  # type: ignore[arg-type]


def check_video_name(path: StrPath) -> None:
    if Path(path).suffix.lower() not in VIDEO_SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(VIDEO_SUFFIXES)}.")


@contextmanager
def write_video(
    path: StrPath, *, like: VideoReader, quick: bool = False, sound: bool = True, threads: int | None = None
) -> Iterator[VideoWriter]:
    """Write frames that came from `like`, with its audio. The file appears only when it is complete.

    `quick` encodes H.264 fast enough to keep up with a GPU, for a larger file. `threads` are the encoder's.
    """
    kind = _format_of(path, quick)
    kind = replace(kind, threads=min(threads, QUICK_THREADS)) if threads else kind
    with (
        # The audio is read on its own, since another thread may be reading the frames.
        open_container(Path(like.path)) if sound and kind.audio else nullcontext() as source,
        replacing(path) as scratch,
        av.open(str(scratch.absolute()), "w", container_options=kind.container_options) as container,
    ):
        writer = VideoWriter(container, kind, like, _audio_of(source, like.path) if source else None)
        yield writer
        writer.flush()


@contextmanager
def record_video(file: Any, *, like: VideoReader, quick: bool) -> Iterator[VideoWriter]:
    """Write to an open `file`, whose `name` picks the format. It plays wherever it is cut short."""
    kind = _format_of(file.name, quick)
    kind = replace(kind, options=kind.options | _NO_DELAY.get(kind.encoder, {}), thread_type="SLICE")
    with ExitStack() as stack:
        container = stack.enter_context(av.open(file, "w", container_options=_IN_FRAGMENTS))
        writer = VideoWriter(container, kind, like, None)
        try:
            yield writer
        except BaseException:
            with suppress(Exception):  # The first error is the one to tell.
                stack.close()
            raise
        writer.flush()


def _format_of(path: StrPath, quick: bool) -> _Format:
    check_video_name(path)
    kind = _FORMATS[Path(path).suffix.lower()]
    if quick and kind.encoder == "libx264":
        others = {name: value for name, value in kind.options.items() if name not in _X264}
        kind = replace(kind, options=others | QUICK_X264, threads=QUICK_THREADS)
    return kind


def _audio_of(source: av.container.InputContainer, path: StrPath) -> av.AudioStream | None:
    usable = [track for track in source.streams.audio if track.codec_context and track.sample_rate]
    if source.streams.audio and not usable:
        _log.warning("The audio of %s cannot be decoded, so the output is silent.", path)
    return max(usable, key=lambda track: av.stream.Disposition.default in track.disposition, default=None)
