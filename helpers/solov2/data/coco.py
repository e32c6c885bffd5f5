"""Reading a data set in COCO's format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from helpers.base.files import StrPath, existing_file, read_json
from helpers.errors import InputError
from helpers.solov2.data.coco_masks import as_rle
from helpers.video.images import LARGEST_IMAGE, read_image


@dataclass(frozen=True)
class Annotation:
    label: str
    is_crowd: bool
    rle: dict[str, Any]


@dataclass(frozen=True)
class Example:
    path: Path
    shape: tuple[int, int]
    annotations: list[Annotation]

    def pixels(self) -> np.ndarray:
        image = read_image(self.path)
        if image.shape[:2] != self.shape:
            raise InputError(f"{self.path} is {image.shape[:2]}, but was annotated as {self.shape} pixels.")
        return image


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    examples: list[Example]


def read_coco(annotations: StrPath, images: StrPath, *, may_be_background: bool = False) -> Dataset:
    """Polygons and both kinds of RLE are read. Classes are known by name, in the order of their ids."""
    file, document = Path(annotations), read_json(annotations, "a COCO file")
    try:
        dataset = _parse(document, Path(images))
    except KeyError as error:
        raise InputError(f"{file} is not a COCO file with masks: it lacks {error}.") from error
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{file} is not a COCO file with masks: {error}.") from error
    if not (may_be_background or any(example.annotations for example in dataset.examples)):
        raise InputError(f"{file} has no annotated image.")
    for example in dataset.examples:
        existing_file(example.path)
    return dataset


def read_all(pairs: Sequence[Path]) -> Dataset:
    """Files and folders in turn, as one data set. After the first, a file may hold only background."""
    if len(pairs) % 2:
        raise InputError("Give the data in pairs: an annotation file, then the folder of its images.")
    parts = [read_coco(pairs[n], pairs[n + 1], may_be_background=n > 0) for n in range(0, len(pairs), 2)]
    classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
    return Dataset(classes, [example for part in parts for example in part.examples])


def _parse(document: dict[str, Any], folder: Path) -> Dataset:
    if not isinstance(document, dict):
        raise ValueError("it must be an object with images, annotations and categories")
    categories = {_id(category["id"]): _name(category["name"]) for category in document["categories"]}
    names = dict(sorted(categories.items(), key=lambda pair: (isinstance(pair[0], str), pair[0])))
    examples = {_id(image["id"]): _example(image, folder) for image in document["images"]}
    if len(examples) < len(document["images"]):
        raise ValueError("two images have the same id")
    for entry in document["annotations"]:
        for key, listed in (("image_id", examples), ("category_id", names)):
            if _id(entry[key]) not in listed:
                raise ValueError(f"an annotation has the {key} {entry[key]!r}, which is not listed")
        example, label = examples[_id(entry["image_id"])], names[_id(entry["category_id"])]
        try:
            rle = as_rle(entry["segmentation"], *example.shape)
        except (TypeError, ValueError) as error:
            raise ValueError(f"in {example.path.name}, {error}") from error
        is_crowd = str(entry.get("iscrowd") or 0).lower() not in ("0", "false")
        example.annotations.append(Annotation(label, is_crowd, rle))
    return Dataset(tuple(dict.fromkeys(names.values())), list(examples.values()))


def _id(value: Any) -> Any:
    """A converter may put numbers in quotes, and not everywhere."""
    return int(value) if isinstance(value, str) and re.fullmatch("0|[1-9][0-9]*", value) else value


def _name(value: Any) -> str:
    """JSON can hold a lone surrogate, which cannot be printed."""
    return str(value).encode(errors="replace").decode()


def _example(image: dict[str, Any], folder: Path) -> Example:
    name = str(image["file_name"]).replace("\\", "/")  # As labelling tools write it on Windows.
    height, width = int(float(image["height"])), int(float(image["width"]))
    if min(height, width) < 1 or height * width > LARGEST_IMAGE:
        raise ValueError(f"{name} is given as {width}x{height}, and the limit is {LARGEST_IMAGE:,} pixels")
    return Example(folder / name, (height, width), [])
