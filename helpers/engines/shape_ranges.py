"""The range of a dynamic input, and how `--shape` writes it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from helpers.errors import InputError

_DIMS = r"([0-9]{1,20}(?:x[0-9]{1,20})*)"


class ShapeRange(NamedTuple):
    """The smallest shape of one input, the shape to tune for, and the largest."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]

    def holds(self, shape: tuple[int, ...]) -> bool:
        return all(low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=False))


Shapes = Mapping[str, ShapeRange]


def shape_option(name: str, shapes: ShapeRange) -> str:
    return ":".join([name, *("x".join(map(str, shape)) for shape in shapes)])


def parse_shapes(options: list[str]) -> dict[str, ShapeRange]:
    ranges = {}
    for text in options:
        # The name may hold colons, as TensorFlow's do.
        found = re.fullmatch(rf"(.+):{_DIMS}:{_DIMS}:{_DIMS}", text, re.DOTALL)
        if not found:
            raise InputError(f"The shape range {text!r} is not NAME:MIN:OPT:MAX, such as x:1x3:8x3:32x3.")
        name, *shapes = found.groups()
        if name in ranges:
            raise InputError(f"A shape range is given twice for {name!r}. An input has one range.")
        ranges[name] = ShapeRange(*(tuple(map(int, shape.split("x"))) for shape in shapes))
    return ranges
