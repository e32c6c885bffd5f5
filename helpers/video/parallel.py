"""Several decoders on one file, each on a keyframe interval of its own.

They give what one decoder would. At the first sign that they might not, one decoder takes over.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, cycle, islice
from pathlib import Path
from queue import SimpleQueue

import av

from helpers.base.background import in_background
from helpers.errors import InputError
from helpers.video.intervals import Interval, cut_into_intervals
from helpers.video.reading import Picture, VideoReader, open_container, prepare_decoder

_DECODERS, _THREADS_EACH = 3, 4
_FEWEST_CORES = 12
_FEWEST_FRAMES = 600  # A shorter video would not win back the decoders' start.
_FEWEST_PIXELS = 2**19  # On smaller frames, one decoder outruns the engine.
_MOST_BYTES = 2**30  # Of decoded frames that wait for their turn.
_FRAMES_A_DELIVERY = 8  # Each wakes the reader's thread.


def gains_from_decoders(video: VideoReader, frames: int | None) -> bool:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    length = video.expected_frames or video.estimated_frames or 0
    is_large = video.stream.width * video.stream.height >= _FEWEST_PIXELS
    return is_large and cores >= _FEWEST_CORES and min(length, frames or length) >= _FEWEST_FRAMES


@contextmanager
def pictures_in_parallel(video: VideoReader, frames: int | None) -> Iterator[Iterator[Picture]]:
    """A file's first `frames` pictures. The threads have ended when the block has."""
    codec = video.stream.codec_context
    # AVI's times come from the decoder's delay, and other pixel formats wait for their conversion anyway.
    can_be_cut = (
        codec.name == "h264"
        and len(codec.extradata or b"") > 4
        and codec.pix_fmt in ("yuv420p", "yuvj420p")
        and video.stream.container.format.name != "avi"
    )
    if not can_be_cut:
        yield islice(video.pictures(), frames)
        return
    with closing(_decode(video, frames)) as decoded:
        yield islice(video.pictures(decoded), frames)


def _decode(video: VideoReader, limit: int | None) -> Generator[av.VideoFrame, None, None]:
    codec = video.stream.codec_context
    packets = (packet for packet in video.packets() if packet is not None)
    longest = _MOST_BYTES // _DECODERS // max(1, codec.width * codec.height * 3 // 2)
    with in_background(cut_into_intervals(packets, codec.extradata or b"", longest, limit), 1) as intervals:
        unfinished, given = yield from _side_by_side(
            intervals, Path(video.path), video.stream.container.streams.video.index(video.stream)
        )
        if unfinished:
            again = (packet for interval in chain(unfinished, intervals) for packet in interval.packets)
            yield from islice(video.decode(chain(again, packets, [None])), given, None)


def _side_by_side(
    intervals: Iterator[Interval], file: Path, stream: int
) -> Generator[av.VideoFrame, None, tuple[list[Interval], int]]:
    """Returns the intervals that one decoder must do, and how many of their frames were already given.

    Damage is concealed with earlier frames, so those start with the last that was finished.
    """
    with ExitStack() as stack:
        decoders = cycle([stack.enter_context(closing(_Decoder(file, stream))) for _ in range(_DECODERS)])
        started = ((interval, next(decoders).start(interval)) for interval in intervals)
        finished: list[Interval] = []
        pending, given = deque(islice(started, _DECODERS)), 0
        while pending:
            interval, frames = pending[0]
            before = given
            try:
                for frame in frames:
                    given += 1
                    yield frame
            except _DoubtError:
                return [*finished, *(interval for interval, _ in pending)], given
            finished, given = [interval], given - before
            pending.popleft()
            pending.extend(islice(started, 1))
    return [], 0


class _DoubtError(Exception):
    """One decoder might give other frames from here on."""


class _Decoder:
    """Decodes intervals on a thread of its own, and never waits for their reader."""

    def __init__(self, file: Path, stream: int) -> None:
        self._file, self._index = file, stream
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._container: av.container.InputContainer | None = None
        self._is_closed = False

    def start(self, interval: Interval) -> Iterator[av.VideoFrame]:
        deliveries: SimpleQueue[list[av.VideoFrame] | None] = SimpleQueue()
        done = self._thread.submit(self._decode, interval, deliveries.put)
        done.add_done_callback(lambda _: deliveries.put(None))

        def frames() -> Iterator[av.VideoFrame]:
            yield from chain.from_iterable(iter(deliveries.get, None))
            done.result()

        return frames()

    def close(self) -> None:
        self._is_closed = True
        self._thread.shutdown()
        if self._container:
            self._container.close()

    def _decode(self, interval: Interval, deliver: Callable[[list[av.VideoFrame]], None]) -> None:
        """Each frame must be whole, and the next that the packets promise."""
        if not interval.is_independent:
            raise _DoubtError
        expected, ready = deque(interval.shown_stamps()), []
        try:
            codec = self._codec()
            for packet in [*interval.packets, None]:
                if self._is_closed:
                    return
                for frame in codec.decode(packet):
                    if frame.is_corrupt or not expected or frame.pts != expected.popleft():
                        raise _DoubtError
                    ready.append(frame)
                if len(ready) >= _FRAMES_A_DELIVERY:
                    deliver(ready)
                    ready = []
        except (av.FFmpegError, InputError) as error:  # The latter if the file has since been moved.
            raise _DoubtError from error
        if expected:
            raise _DoubtError
        deliver(ready)
        codec.flush_buffers()

    def _codec(self) -> av.VideoCodecContext:
        """From the file itself, since its container too says how to decode, such as in which colours."""
        if self._container is None:
            self._container = open_container(self._file)
            prepare_decoder(stream := self._container.streams.video[self._index], _THREADS_EACH)
            stream.codec_context.options |= {"err_detect": "explode"}  # Fail, and conceal nothing.
        return self._container.streams.video[self._index].codec_context
