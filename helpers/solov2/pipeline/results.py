"""The results file: JSON Lines, an instance a line."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TextIO

from helpers.base.files import StrPath, refuse_overwriting, replacing
from helpers.solov2.model.config import Shape
from helpers.solov2.pipeline.overlay import Detection

Destination = StrPath | TextIO | None
_quoted = lru_cache(1024)(json.dumps)


@contextmanager
def open_results(destination: Destination, *other_files: StrPath) -> Iterator[TextIO | None]:
    """A file takes its name when the block succeeds. A stream is used as it is."""
    if not destination:
        yield None
    elif isinstance(destination, str | os.PathLike):
        refuse_overwriting(destination, *other_files)
        with replacing(destination) as scratch, scratch.open("w", encoding="utf-8") as stream:
            yield stream
    else:
        yield destination


def result_lines(
    source: str, frame: int, shape: Shape, detections: Iterable[Detection], counts: Iterable[str]
) -> str:
    """A line for each instance of a frame. `counts` has their masks' run lengths."""
    # Put together by hand, since `json.dumps` would hold the GIL twice as long.
    start, size = f'{{"source": {_quoted(source)}, "frame": {frame}', list(shape)
    lines = []
    for (_, label, score, box, track), text in zip(detections, counts, strict=True):
        escaped = text.replace("\\", "\\\\")  # No other character of a run length needs it.
        lines.append(
            f'{start}, "label": {_quoted(label)}, "score": {round(score, 4)}, '
            f'"track": {"null" if track is None else track}, "bbox": {box}, '
            f'"segmentation": {{"size": {size}, "counts": "{escaped}"}}}}\n'
        )
    return "".join(lines)
