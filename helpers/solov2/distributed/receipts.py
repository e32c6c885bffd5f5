"""What a job has finished, so that the same command does only the rest. docs/streams.md has the format."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from helpers.base.cache import cache_key
from helpers.base.files import read_json, replacing, write_file
from helpers.base.interrupts import held_interrupts
from helpers.errors import InputError

Stamp = tuple[int, int] | None
"""A file's size in bytes and modification time in nanoseconds."""


class Video(NamedTuple):
    name: str
    source: Path
    stamp: Stamp
    """The source's, from before any work on it."""
    output: Path | None


class Counts(NamedTuple):
    frames: int
    instances: int
    damage: str | None = None


class Receipt(BaseModel):
    format_version: Literal[1]
    name: str
    path: str
    source: Stamp
    settings: dict[str, Any]
    output: Stamp
    results: Stamp
    frames: int
    instances: int
    damage: str | None = None
    results_file: str | None = None

    @property
    def input_is_gone(self) -> bool:
        return stamp_of(Path(self.path)) is None


def stamp_of(file: Path | None) -> Stamp:
    with suppress(OSError):
        if file:
            facts = file.stat()
            return facts.st_size, facts.st_mtime_ns
    return None


class Ledger:
    """A receipt for each finished video, beside its results. `settings` is whatever decides the outputs."""

    def __init__(
        self, folder: Path, settings: dict[str, Any], with_results: bool, results_file: Path | None
    ) -> None:
        self.folder, self._settings, self._with_results = folder, settings, with_results
        self.results_file = str(results_file.resolve()) if results_file else None
        self.receipts: dict[str, Receipt] = {}
        for file in sorted(folder.glob("*.json")):
            with suppress(InputError, ValidationError):
                receipt = Receipt.model_validate(read_json(file))
                self.receipts[receipt.name] = receipt

    def finished(self, video: Video) -> Counts | None:
        """None if it never was, or if the video, the settings or an output have changed since.

        A video that has gone stays finished, and one that has moved is noted in its new place.
        """
        receipt = self.receipts.get(video.name)
        if not (
            receipt
            and video.stamp in (None, receipt.source)
            and (receipt.settings, receipt.output) == (self._settings, stamp_of(video.output))
            and (not self._with_results or self.lines_of(video.name))
        ):
            return None
        if receipt.path != (path := str(video.source.resolve())):
            self._store(receipt.model_copy(update={"path": path}))
        return Counts(receipt.frames, receipt.instances, receipt.damage)

    def enter(self, video: Video, counts: Counts, output: Path | None, results: Path | None) -> None:
        """Move a worker's files to their places. The receipt comes last."""
        lines = self._file(video.name, ".jsonl")
        with held_interrupts():
            for made, place in ((output, video.output), (results, lines)):
                if made and place:
                    with replacing(place) as scratch:
                        shutil.move(made, scratch)
            if not results:
                lines.unlink(missing_ok=True)
            receipt = Receipt(
                format_version=1,
                name=video.name,
                path=str(video.source.resolve()),
                source=video.stamp,
                settings=self._settings,
                output=stamp_of(video.output),
                results=stamp_of(lines),
                results_file=self.results_file,
                **counts._asdict(),
            )
            self._store(receipt)

    def results_of(self, video: Video) -> Path | None:
        return self._file(video.name, ".jsonl") if self._with_results else None

    def lines_of(self, name: str) -> Path | None:
        """A finished video's results, if they are as its worker left them."""
        file, stamp = self._file(name, ".jsonl"), self.receipts[name].results
        return file if stamp and stamp == stamp_of(file) else None

    def _store(self, receipt: Receipt) -> None:
        self.receipts[receipt.name] = receipt
        # pydantic's own JSON refuses a file name that is not UTF-8.
        write_file(self._file(receipt.name, ".json"), json.dumps(receipt.model_dump(), indent=1).encode())

    def _file(self, name: str, suffix: str) -> Path:
        return self.folder / f"{cache_key(name.encode(errors='backslashreplace'))[:32]}{suffix}"
