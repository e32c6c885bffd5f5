"""A live source's outputs. They cannot be made again, so they are written in place and replace nothing."""

import io
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from helpers.video.reading import VideoReader
from helpers.video.writing import VideoWriter, record_video

_SYNC_SECONDS = 2


class GrowingFile:
    """A new file that a failed write leaves as it was at its last `commit`."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.name = path, str(path.absolute())
        self._file = path.open("xb", buffering=0)
        self.seek, self.tell = self._file.seek, self._file.tell
        self._size, self._synced = 0, time.monotonic()
        self._syncer = ThreadPoolExecutor(1)  # Against a power cut. A busy disk must not hold up the frames.
        self._sync = self._syncer.submit(lambda: None)
        self.has_failed = False

    def write(self, data: bytes) -> None:
        """After a failure it does nothing: a muxer would go back and describe what is not there."""
        try:
            while data and not self.has_failed:
                data = data[self._file.write(data) :]
        except OSError as error:
            self.has_failed = True
            self._file.truncate(self._size)
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def commit(self) -> bool:
        """Whether it has grown since the last time."""
        if self.has_failed:
            return False
        if self._sync.done() and time.monotonic() - self._synced > _SYNC_SECONDS:
            self._sync = self._syncer.submit(os.fsync, self._file.fileno())
            self._synced = time.monotonic()
        before, self._size = self._size, self.tell()
        return self._size > before

    def close(self) -> None:
        self._syncer.shutdown()
        self._file.close()


def free_names(paths: Sequence[Path | None]) -> list[Path | None]:
    """The paths, or if one is taken, all with the first number that frees them: `door-2.mp4`."""
    tries = ([p and p.with_stem(f"{p.stem}-{n}" if n > 1 else p.stem) for p in paths] for n in count(1))
    return next(names for names in tries if not any(name and os.path.lexists(name) for name in names))


@dataclass
class Recording:
    """Encode frames with `writer`, write their results to `lines`, and `commit`.

    The results file gets a frame's lines once the video's file has the frame, so it never runs ahead.
    """

    video: GrowingFile | None
    results: GrowingFile | None
    writer: VideoWriter | None = None
    lines: io.StringIO = field(default_factory=io.StringIO)
    saved_frames: int = 0
    _frames: int = 0
    _waiting: str = ""

    def commit(self, frames: int) -> None:
        if self.video and self.video.commit():  # A muxer writes out a group of frames as the next begins.
            self._release()
        self._frames += frames
        self._waiting += self.lines.getvalue()
        self.lines.seek(0)
        self.lines.truncate()
        if not self.video:
            self._release()

    def _release(self) -> None:
        lines, self._waiting, self.saved_frames = self._waiting, "", self._frames
        if self.results:
            self.results.write(lines.encode())
            self.results.commit()

    def _finish(self) -> None:
        try:
            if not (self.video and self.video.has_failed):
                self._release()
        finally:
            for file in filter(None, (self.video, self.results)):
                file.close()
                if not self.saved_frames:
                    file.path.unlink()


@contextmanager
def open_recording(
    video: Path | None, results: Path | None, *, like: VideoReader, quick: bool
) -> Iterator[Recording]:
    """Whatever ends the block, the files are finished and kept. With no frame, they are removed."""
    recording = Recording(None, None)
    with ExitStack() as stack:
        stack.callback(recording._finish)
        recording.video = GrowingFile(video) if video else None
        recording.results = GrowingFile(results) if results else None
        if recording.video:
            recording.writer = stack.enter_context(record_video(recording.video, like=like, quick=quick))
        yield recording
