"""What a job has finished, so that the same command does only the rest. docs/streams.md has the format."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from filelock import FileLock, Timeout

from helpers.base.cache import cache_key
from helpers.base.files import read_json, replacing, write_file
from helpers.base.interrupts import held_interrupts
from helpers.errors import InputError

FORMAT_VERSION = 1
Stamp = list[int] | None


class Video(NamedTuple):
    name: str
    source: Path
    stamp: Stamp
    """The source's, from before any work on it."""
    output: Path | None


class Counts(NamedTuple):
    frames: int
    instances: int


def stamp_of(file: Path | None) -> Stamp:
    with suppress(OSError):
        if file:
            facts = file.stat()
            return [facts.st_size, facts.st_mtime_ns]
    return None


class Ledger:
    """A receipt for each finished video, beside its results. `settings` is whatever decides the outputs."""

    def __init__(self, folder: Path, settings: dict[str, Any], with_results: bool) -> None:
        self.folder, self._settings, self._with_results = folder, settings, with_results

    def finished(self, video: Video) -> Counts | None:
        """None if it never was, or if the video, the settings or an output have changed since."""
        with suppress(InputError, KeyError, TypeError):
            receipt = read_json(self._file(video, ".json"))
            is_current = all(receipt[key] == value for key, value in self._facts(video).items())
            lines = stamp_of(self._file(video, ".jsonl"))
            if is_current and (not self._with_results or (lines and lines == receipt["results"])):
                return Counts(receipt["frames"], receipt["instances"])
        return None

    def enter(self, video: Video, counts: Counts, output: Path | None, results: Path | None) -> None:
        """Move a worker's files to their places. The receipt comes last."""
        lines = self._file(video, ".jsonl")
        with held_interrupts():
            for made, place in ((output, video.output), (results, lines)):
                if made and place:
                    with replacing(place) as scratch:
                        shutil.move(made, scratch)
            if not results:
                lines.unlink(missing_ok=True)
            receipt = self._facts(video) | {"results": stamp_of(lines)} | counts._asdict()
            write_file(self._file(video, ".json"), json.dumps(receipt, indent=1).encode())

    def results_of(self, video: Video) -> Path | None:
        return self._file(video, ".jsonl") if self._with_results else None

    def copy_results(self, videos: Iterable[Video], destination: TextIO) -> None:
        for video in videos:
            with self._file(video, ".jsonl").open(encoding="utf-8") as lines:
                shutil.copyfileobj(lines, destination)
        destination.flush()

    def _facts(self, video: Video) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": video.name,
            "path": str(video.source.resolve()),
            "source": video.stamp,
            "settings": self._settings,
            "output": stamp_of(video.output),
        }

    def _file(self, video: Video, suffix: str) -> Path:
        return self.folder / f"{cache_key(video.name.encode(errors='backslashreplace'))[:32]}{suffix}"


@contextmanager
def open_ledger(folder: Path, settings: dict[str, Any], with_results: bool) -> Iterator[Ledger]:
    lock = FileLock(folder / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another job is at work in {folder}. Wait for it, or choose another output."
        ) from None
    try:
        yield Ledger(folder, settings, with_results)
    finally:
        lock.release()
