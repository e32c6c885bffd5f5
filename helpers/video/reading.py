"""Decoding a video as a player would show it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, TypeVar

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from helpers.base.files import StrPath, genuine_file
from helpers.errors import InputError
from helpers.video.damage import DamageWatch

LARGEST_SIDE = 8192
# With this a decoder refuses a larger frame before it takes the memory. It counts its own padding.
DECODER_LIMIT = {"max_pixels": str((LARGEST_SIDE + 64) ** 2)}
_log = logging.getLogger(__name__)
Decoded = TypeVar("Decoded")


class Frame(NamedTuple):
    pixels: np.ndarray
    time: Fraction
    """Seconds from the start of the file."""


class Picture(NamedTuple):
    """A frame as the decoder gives it."""

    decoded: av.VideoFrame
    time: Fraction


class VideoReader:
    """Iterate over it once. Every frame is upright, has square pixels, and has the first frame's size.

    A damaged video yields what can be decoded. At its end a warning is logged and `lost_frames` is set.
    """

    def __init__(self, container: av.container.InputContainer, path: StrPath) -> None:
        # A music file's cover is a video stream too.
        streams = [
            s for s in container.streams.video if av.stream.Disposition.attached_pic not in s.disposition
        ]
        if not streams:
            raise InputError(f"{path} holds no video.")
        self.stream = streams[0]
        if self.stream.codec_context is None:
            raise InputError(f"{path} uses a video codec that FFmpeg cannot decode.")
        self.path = path
        self.start = Fraction(container.start_time or 0, av.time_base)
        self.rate = self.stream.guessed_rate or Fraction(25)
        self.expected_frames = self.stream.frames or None
        self.estimated_frames = round(self.rate * (container.duration or 0) / av.time_base) or None
        self.lost_frames = 0
        self.last_time: Fraction | None = None
        """The last frame's time, once the video has been read to its end."""
        self._container = container
        self._damage = DamageWatch(container, self.stream)
        self.stream.thread_type = "AUTO"
        self.stream.codec_context.options = dict(DECODER_LIMIT)
        self._size, self._matrix = self._shown_size(self.stream.width, self.stream.height), np.eye(2)
        self._reformatter = VideoReformatter()  # One for all frames: its set-up costs more than a conversion.

    def __iter__(self) -> Iterator[Frame]:
        return (Frame(self.as_rgb(decoded), time) for decoded, time in self.pictures())

    def as_rgb(self, decoded: av.VideoFrame) -> np.ndarray:
        pixels = self._reformatter.reformat(decoded, *self._size, "rgb24").to_ndarray()
        return np.ascontiguousarray(_upright(pixels, self._matrix))

    def is_as_shown(self, decoded: av.VideoFrame) -> bool:
        """Whether it needs no scaling, turning or mirroring."""
        is_upright = self._matrix.diagonal().min() > abs(self._matrix[0, 1])
        return is_upright and (decoded.width, decoded.height) == self._size

    def pictures(self) -> Iterator[Picture]:
        stamped = ((frame, self._time_of(frame)) for frame in self._decode())
        for number, (frame, time) in enumerate(self.timed(stamped)):
            if not number:
                self._matrix = _display_matrix(frame)
                self._size = self._shown_size(frame.width, frame.height)
            yield Picture(frame, time)

    def timed(self, stamped: Iterable[tuple[Decoded, Fraction | None]]) -> Iterator[tuple[Decoded, Fraction]]:
        """Give a decoder's frames times that only move forward, and at the end report any damage."""
        first = time = -1 / self.rate
        count = 0
        for count, (frame, stamp) in enumerate(stamped, 1):
            # Raw streams have no timestamps, and joined ones start again.
            time = stamp if stamp is not None and stamp >= 0 and stamp > time else time + 1 / self.rate
            if count == 1:
                first = time
            yield frame, time
        if not count:
            raise InputError(f"{self.path} holds no frame that can be decoded.")
        self.last_time = time
        self._report_damage(count, time - first + 1 / self.rate)

    def _decode(self) -> Iterator[av.VideoFrame]:
        for packet in self.packets():
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                self._damage.seen = True
                continue
            self._damage.seen |= any(frame.is_corrupt for frame in frames)
            yield from frames

    def packets(self) -> Iterator[av.Packet | None]:
        try:
            for packet in self._container.demux():
                self._damage.note(packet)
                # A cut last packet would take with it the good frames that the decoder's threads hold.
                is_cut = packet.is_corrupt and self._container.format.name != "mpegts"
                if packet.stream_index == self.stream.index and packet.size and not is_cut:
                    yield packet
        except (av.FFmpegError, IndexError):  # PyAV raises IndexError when damage looks like a new stream.
            self._damage.seen = True
        yield None  # Asks for the frames that the decoder still holds.

    def _time_of(self, frame: av.VideoFrame) -> Fraction | None:
        stamp = frame.pts
        # AVI stores only when to decode, and FFmpeg guesses the rest.
        if self._container.format.name == "avi":
            stamp = None if frame.dts is None else frame.dts - self.stream.codec_context.reorder_depth
        return self.seconds(stamp)

    def seconds(self, stamp: int | None) -> Fraction | None:
        return (
            None if stamp is None or not self.stream.time_base else stamp * self.stream.time_base - self.start
        )

    def _shown_size(self, width: int, height: int) -> tuple[int, int]:
        width = round(width * (self.stream.sample_aspect_ratio or 1))
        if max(width, height) > LARGEST_SIDE:
            raise InputError(
                f"{self.path} has frames of {width}x{height}. The limit is {LARGEST_SIDE} pixels a side."
            )
        return width, height

    def _report_damage(self, count: int, seconds: Fraction) -> None:
        self.lost_frames = lost = self._damage.lost_frames(count, seconds, self.rate)
        if lost:
            loss = f"about {lost} of {count + lost} frames ({float(lost / self.rate):.2f} s) were lost"
            _log.warning("%s is damaged: %s, and others may look wrong.", self.path, loss)
        elif self._damage.seen:
            _log.warning("%s is damaged: %d frames were read, and some may look wrong.", self.path, count)


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """How a phone asks for its picture to be turned or mirrored: (x, y) is shown at (x, y) @ matrix."""
    tag = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if tag is None else np.frombuffer(bytes(tag), np.int32).reshape(3, 3)[:2, :2]


def _upright(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    return pixels[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1]


@contextmanager
def read_video(path: StrPath) -> Iterator[VideoReader]:
    """Open a video file, for a `with` block. Iterating over the reader gives its frames."""
    file = genuine_file(path, "a video")
    with open_container(file) as container:
        yield VideoReader(container, file)


def open_container(file: Path) -> av.container.InputContainer:
    try:
        # FFmpeg would take the start of a relative name such as "12:30.mp4" for a protocol.
        # A title that is not UTF-8 is no reason to refuse a video.
        return av.open(str(file.absolute()), options=DECODER_LIMIT, metadata_errors="replace")
    except av.FFmpegError as error:
        raise InputError(f"{file} is not a video, or it was cut short: {error.strerror}.") from error
