"""Each instance's label and score, and a place for it that no other caption takes."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from helpers.solov2.model.config import Shape

_LINES_TRIED = (0, -1, 1, -2, 2, -3, 3, -4, 4)  # From just above the box.


def caption_text(label: str, score: float) -> str:
    return f"{label} {score:.2f}"


def largest_caption(labels: Iterable[str], frame: Shape) -> Shape:
    shapes = [lettering(caption_text(label, 0), frame).shape for label in set(labels)]
    return shapes[0][0], max(columns for _, columns in shapes)


@lru_cache(maxsize=1024)
def lettering(text: str, frame: Shape) -> np.ndarray:
    """Black on white. All of a frame's captions are equally high."""
    height, width = frame
    font = ImageFont.load_default(max(11, min(frame) // 48))
    columns, rows = _even(int(font.getlength(text)) + 5), _even(int(font.getbbox("Ag")[3]) + 2)
    image = Image.new("L", (min(columns, width), min(rows, height)), 255)
    ImageDraw.Draw(image).text((2, 0), text, fill=0, font=font)
    return np.array(image.point(lambda level: level * level // 255))  # Bolder.


def _even(pixels: int) -> int:
    """A video has one colour for each 2x2 pixels, so a caption that split them would bleed."""
    return pixels - pixels % 2


class Layout:
    """One frame's captions. Those that come first get the nearest places."""

    def __init__(self, frame: Shape) -> None:
        self._frame = frame
        self._taken: list[tuple[int, int, int]] = []

    def place(self, box: list[int], rows: int, columns: int) -> tuple[int, int] | None:
        """The caption's left and top, or None where a crowd leaves no room near the box."""
        (height, width), (left, top, box_width, _) = self._frame, box
        x = _even(max(0, min(left + (box_width - columns) // 2, width - columns)))
        nearest = _even(max(0, top - rows - 1))
        in_the_way = [y for start, end, y in self._taken if start < x + columns and x < end]
        for line in _LINES_TRIED:
            y = nearest + line * (rows + 2)
            if 0 <= y <= height - rows and all(abs(y - other) >= rows for other in in_the_way):
                self._taken.append((x, x + columns, y))
                return x, y
        return None
