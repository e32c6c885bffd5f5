"""Reading a stream or a camera. A thread keeps up with the source, and holds only its newest frame."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from typing import cast

import av

from helpers.errors import InputError
from helpers.video.reading import Picture, VideoReader
from helpers.video.streams.connecting import Connector
from helpers.video.streams.sources import Source

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 4
_LONGEST_STEP_SECONDS = 10  # A camera's clock can jump.
_POLL_SECONDS = 0.1
_log = logging.getLogger(__name__)


class Stream:
    """A live source drops the frames that its reader is too slow for, and connects again after a break.

    A file behind a URL is not live: it waits for its reader, and it ends.
    """

    video: VideoReader
    """The connection that gave the first frame. It says how all frames are shown."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.dropped = self.reconnections = 0
        self._changed = threading.Condition()
        self._newest: Picture | None = None
        self._time: Fraction | None = None
        self._error: Exception | None = None
        self._ended = self._is_returning = False
        self._closed = threading.Event()
        self.losses: list[str] = []
        """What was damaged or could not be fetched. Frames that a live source drops are not among it."""
        self.connector = Connector(source, self._closed, self._lose)
        # Nothing can wake a thread that waits inside FFmpeg, so it must not keep the process alive.
        self._thread = threading.Thread(target=self._run, daemon=True)

    def frame_shape(self) -> tuple[int, int]:
        """Waits for the first frame."""
        with self._changed:
            first = self._wait(lambda: False)
        assert first
        height, width, _ = self.video.as_rgb(first.decoded).shape
        return height, width

    def pictures(self, should_stop: Callable[[], bool]) -> Iterator[Picture]:
        """Time, and the count of dropped frames, start here. There is always a first picture."""
        start = None
        while start is None or not should_stop():
            with self._changed:
                picture, self._newest = self._wait(should_stop), None
                self._changed.notify_all()
                if not picture:
                    return
                if start is None:
                    start, self.dropped = picture.time, 0
            yield picture._replace(time=picture.time - start)

    def _wait(self, should_stop: Callable[[], bool]) -> Picture | None:
        while not (self._newest or self._ended or should_stop()):
            self._changed.wait(_POLL_SECONDS)
        if self._error and not self._newest:
            raise self._error
        return self._newest

    def _run(self) -> None:
        try:
            self._read_connection()
            while self.connector.goes_on and not self._closed.is_set():
                _log.warning("%s broke off. Trying again until it is back, or until Ctrl-C.", self.name)
                self._reconnect()
        except Exception as error:
            self._error = error
        finally:
            self.connector.close()
            self._ended = True

    def _reconnect(self) -> None:
        pause, before = _FIRST_PAUSE_SECONDS, self._time
        while self._time == before and self.connector.goes_on and not self._closed.wait(pause):
            try:
                self._read_connection()
            except InputError:
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _read_connection(self) -> None:
        self._is_returning = self._time is not None
        with closing(self.connector.connect()) as videos:
            for video in videos:
                try:
                    self._read(video)
                except InputError as error:  # One part of several may hold no frame.
                    if self._time is None:
                        raise
                    if video.reports_damage:
                        self._lose(str(error))
                if damage := video.report_damage():
                    self.losses.append(damage)
                if self._closed.is_set():
                    return

    def _read(self, video: VideoReader) -> None:
        is_live, previous = self.connector.is_live, None
        has_times = not video.stream.container.format.flags & cast(int, av.format.Flags.no_timestamps.value)
        # As a part of a frame's time. HLS comes seconds at once, and a frame of it is not late for that.
        patience = 0.75 if self.connector.is_segmented else 0.25
        for decoded, stamp in video.pictures():
            if self._time is None:
                self.video = video
            if self._is_returning:
                self._is_returning = False
                self.reconnections += 1
                _log.warning("%s is back.", self.name)
            if is_live and not has_times:
                stamp = Fraction(time.monotonic_ns(), 10**9)
            step = Fraction(0) if previous is None else stamp - previous
            if step <= 0 or (is_live and step > _LONGEST_STEP_SECONDS):
                step = 1 / video.rate
            self._time, previous = (self._time or Fraction(0)) + step, stamp
            # Frames may come in bursts, so each gives the one before a moment to be taken.
            seconds = float(min(step, 1 / video.rate)) * patience if is_live else None
            self._offer(Picture(decoded, self._time), seconds)
            if self._closed.is_set():
                return

    def _lose(self, loss: str) -> None:
        _log.warning("%s", loss)
        self.losses.append(loss)

    def _offer(self, picture: Picture, patience: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._newest or self._closed.is_set(), patience)
            self.dropped += bool(self._newest) and not self._closed.is_set()
            self._newest = picture
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        self._thread.join(1)


@contextmanager
def open_stream(source: Source) -> Iterator[Stream]:
    """A source that gives no first frame is refused: only one that has worked is tried again."""
    stream = Stream(source)
    stream._thread.start()
    try:
        stream.frame_shape()
        yield stream
    finally:
        stream.close()
