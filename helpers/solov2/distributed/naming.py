"""A name for each of a job's videos, which tells it from the others."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import count, takewhile
from pathlib import Path

from helpers.solov2.distributed.receipts import Receipt, Video, stamp_of
from helpers.video.writing import VIDEO_SUFFIXES


def name_videos(paths: Iterable[Path]) -> dict[str, Path]:
    """The file's name, or for namesakes their paths from the folder that holds them all.

    A video that is listed twice counts once.
    """
    by_place: dict[Path, Path] = {}
    for path in paths:
        by_place.setdefault(Path(os.path.realpath(path.parent), path.name), path)
    namesakes = defaultdict(list)
    for place in by_place:
        namesakes[place.name].append(place.parent.parts)
    shared = {name: _shared_parts(folders) for name, folders in namesakes.items()}
    return {_portable(place.parts[shared[place.name] :]): path for place, path in by_place.items()}


def place_videos(named: dict[str, Path], receipts: Collection[Receipt], folder: Path | None) -> list[Video]:
    """A video keeps the name that an earlier job gave it. No other gets that name, or an existing file's."""
    earlier = _earlier_names(named, receipts)
    taken = {output_name(receipt.name).casefold() for receipt in receipts}

    def is_free(name: str) -> bool:
        file = output_name(name)
        return file.casefold() not in taken and not (folder and os.path.lexists(folder / file))

    videos = []
    for name, source in named.items():
        if name in earlier:
            name = earlier[name]
        elif not is_free(name):
            parent = source.absolute().parent.resolve().name or "videos"
            others = (f"{parent}{f'-{n}' if n > 1 else ''}/{source.name}" for n in count(1))
            name = next(other for other in others if is_free(other) and other not in named)
        taken.add(output_name(name).casefold())
        videos.append(Video(name, source, stamp_of(source), folder and folder / output_name(name)))
    return videos


def _earlier_names(named: dict[str, Path], receipts: Iterable[Receipt]) -> dict[str, str]:
    """Pair videos with receipts: first those that are as they were, then moved ones, then changed ones."""
    by_file_name = defaultdict(list)
    for receipt in receipts:
        by_file_name[receipt.name.rpartition("/")[2]].append(receipt)
    pairs = []
    for name, source in named.items():
        stamp, path = stamp_of(source), str(source.resolve())
        for receipt in by_file_name[source.name]:
            is_there, is_alike = receipt.path == path, receipt.source == stamp
            if is_there or (is_alike and stamp_of(Path(receipt.path)) != stamp):
                pairs.append((not is_alike, not is_there, receipt.name != name, name, receipt.name))
    names: dict[str, str] = {}
    claimed = set()
    for *_, name, earlier in sorted(pairs):
        if name not in names and earlier not in claimed:
            names[name] = earlier
            claimed.add(earlier)
    return names


def _shared_parts(folders: list[tuple[str, ...]]) -> int:
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))))


def _portable(parts: tuple[str, ...]) -> str:
    """On Windows, the first part may be a drive."""
    first, *rest = parts
    return "/".join([first.strip(":\\") if Path(first).anchor else first, *rest])


def output_name(name: str) -> str:
    return name if name.lower().endswith(VIDEO_SUFFIXES) else f"{name}.mp4"
