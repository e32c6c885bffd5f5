"""Decoding a video as a player would show it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from time import sleep
from typing import NamedTuple, TypeVar

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from helpers.base.files import StrPath, first_bytes, genuine_file
from helpers.errors import InputError
from helpers.video.damage import DamageDetector

LARGEST_SIDE = 8192
# With this a decoder refuses a larger frame before it takes the memory. It counts its own padding.
DECODER_LIMIT = {"max_pixels": str((LARGEST_SIDE + 64) ** 2)}
_POLL_SECONDS, _CAMERA_SILENCE_SECONDS = 0.005, 10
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
    `extent` gives the file's first bytes and its size, by which one that was cut short is known.
    """

    def __init__(
        self,
        container: av.container.InputContainer,
        path: StrPath,
        extent: Callable[[], tuple[bytes, int]] | None = None,
    ) -> None:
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
        self.damage: str | None = None
        """The warning, if there was one."""
        self.reports_damage = True
        self.last_time: Fraction | None = None
        """The last frame's time, once the video has been read to its end."""
        self._container = container
        self._packets = self._demux()
        self._decoded = 0
        self._damage = DamageDetector(container, self.stream, extent)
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
        for frame, stamp in stamped:
            # Raw streams have no timestamps, and joined ones start again.
            time = stamp if stamp is not None and stamp >= 0 and stamp > time else time + 1 / self.rate
            if not self._decoded:
                first = time
            self._decoded += 1
            yield frame, time
        if not self._decoded:
            raise InputError(f"{self.path} holds no frame that can be decoded.")
        self.last_time = time
        self.lost_frames = self._damage.conclude(self._decoded, time - first + 1 / self.rate, self.rate)
        self.report_damage()

    def note_damage(self) -> None:
        """For a decoder that failed on a packet."""
        self._damage.found = True

    def report_damage(self) -> str | None:
        """Warn, once, of damage in what has been read so far. Returns the warning."""
        if self._damage.found and self.reports_damage and not self.damage:
            count, lost = self._decoded, self.lost_frames
            loss = f"about {lost} of {count + lost} frames ({float(lost / self.rate):.2f} s) were lost"
            if self._damage.is_cut:
                self.damage = (
                    f"{self.path} is cut short: {loss if lost else f'it ends after {count} frames'}."
                )
            elif lost:
                self.damage = f"{self.path} is damaged: {loss}, and others may look wrong."
            else:
                self.damage = f"{self.path} is damaged: {count} frames were read, and some may look wrong."
            _log.warning("%s", self.damage)
        return self.damage

    def _decode(self) -> Iterator[av.VideoFrame]:
        for packet in self.packets():
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                self.note_damage()
                continue
            if any(frame.is_corrupt for frame in frames):
                self.note_damage()
            yield from frames

    def packets(self) -> Iterator[av.Packet | None]:
        """The last is None, which asks for the frames that the decoder still holds."""
        return chain(self._packets, [None])

    def peek(self) -> av.Packet | None:
        """The next packet, which stays to be read."""
        packet = next(self._packets, None)
        self._packets = chain([packet] if packet else [], self._packets)
        return packet

    def _demux(self) -> Iterator[av.Packet]:
        waits = 0
        while waits * _POLL_SECONDS < _CAMERA_SILENCE_SECONDS:
            try:
                for packet in self._container.demux():
                    waits = 0
                    self._damage.note(packet)
                    # A cut last packet would take with it the good frames that the decoder's threads hold.
                    is_cut = packet.is_corrupt and self._container.format.name != "mpegts"
                    if packet.stream_index == self.stream.index and packet.size and not is_cut:
                        yield packet
                return
            except BlockingIOError:  # EAGAIN: a camera on macOS has no frame ready.
                waits += 1
                sleep(_POLL_SECONDS)
            except (av.FFmpegError, IndexError):  # The latter when damage looks like a new stream.
                break
        self.note_damage()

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
        extent = first_bytes(file), file.stat().st_size
        video = VideoReader(container, file, lambda: extent)
        yield video
        video.report_damage()  # Its reader may have stopped before the end.


def open_container(file: Path) -> av.container.InputContainer:
    try:
        # FFmpeg would take the start of a relative name such as "12:30.mp4" for a protocol.
        # A title that is not UTF-8 is no reason to refuse a video.
        return av.open(str(file.absolute()), options=DECODER_LIMIT, metadata_errors="replace")
    except av.FFmpegError as error:
        raise InputError(f"{file} is not a video, or it was cut short: {error.strerror}.") from error
