"""A name for each of a job's videos, which tells it from the others."""

import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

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


def _shared_parts(folders: list[tuple[str, ...]]) -> int:
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))))


def _portable(parts: tuple[str, ...]) -> str:
    """On Windows, the first part may be a drive."""
    first, *rest = parts
    return "/".join([first.strip(":\\") if Path(first).anchor else first, *rest])


def output_name(name: str) -> str:
    return name if name.lower().endswith(VIDEO_SUFFIXES) else f"{name}.mp4"
