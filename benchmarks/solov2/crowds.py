"""Box recall in crowds, by the number of candidates: python -m benchmarks.solov2.crowds BOXES.json IMAGES."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from helpers.solov2 import letterbox, load_weights
from helpers.solov2.inference.masks import Enlarger, describe_masks
from helpers.solov2.model.config import DEFAULT_SIZE
from helpers.solov2.model.decoding import FEW_CANDIDATES, MANY_CANDIDATES, Decoder
from helpers.solov2.model.geometry import rectangle_for
from helpers.video import read_image

Scene = tuple[np.ndarray, list[list[float]]]
"""A picture, and its people's boxes."""
_THRESHOLDS = (0.65, 0.5, 0.3)
_SCENES, _GROUP_PHOTOS_OF_EACH_SIZE = 100, 4
_GROUPS = ((8, 5), (12, 6), (14, 7))  # Columns and rows of people.


def group_photos(people: list[Image.Image]) -> Iterator[Scene]:
    """COCO boxes at most 14 people in a picture, so larger crowds are pasted together."""
    for number, (columns, rows) in enumerate(_GROUPS * _GROUP_PHOTOS_OF_EACH_SIZE):
        sheet, boxes = Image.new("RGB", (DEFAULT_SIZE, DEFAULT_SIZE), "grey"), []
        width, height = DEFAULT_SIZE // columns, DEFAULT_SIZE // rows
        for place, index in enumerate(
            np.random.default_rng(number).choice(len(people), columns * rows, False)
        ):
            (person := people[index].copy()).thumbnail((width - 4, height - 4))
            sheet.paste(person, corner := (place % columns * width, place // columns * height))
            boxes.append([*corner, *person.size])
        yield np.array(sheet), boxes


@torch.no_grad()
def measure(name: str, scenes: Iterable[Scene]) -> None:
    """The network runs once for each picture, and each decoding gets its outputs."""
    model, people = load_weights(), 0
    found = {count: np.zeros(len(_THRESHOLDS), int) for count in (100, FEW_CANDIDATES, MANY_CANDIDATES)}
    for pixels, truth in scenes:
        people, frame = people + len(truth), (pixels.shape[0], pixels.shape[1])
        shape = rectangle_for(*frame, DEFAULT_SIZE)
        raw = model(letterbox(torch.tensor(pixels[None]), shape).permute(0, 3, 1, 2).float(), in_square=True)
        for count in found:
            [scores], _, maps = Decoder(model.config, count, shape)(raw)
            slots = scores.argsort(descending=True)[: max(1, (scores > min(_THRESHOLDS)).sum())]
            enlarge = Enlarger(maps.shape[2:], frame, maps.device)
            boxes = describe_masks(maps[0, slots, None], slots[:, None], enlarge)["boxes"]
            hits = scores[slots][_matched(boxes[:, 0].tolist(), truth)]
            found[count] += [int((hits > threshold).sum()) for threshold in _THRESHOLDS]
    print(f"{name}: {people} people, of whom these are found at thresholds of {_THRESHOLDS}")
    for count, hits in found.items():
        print(f"  {count} candidates: {hits.tolist()}", flush=True)


def _matched(boxes: list[list[float]], truth: list[list[float]]) -> list[bool]:
    """Whether each box, the best first, has an IoU of 0.5 with a person not yet claimed."""
    ious, matched = coco_mask.iou(boxes, truth, [False] * len(truth)), []
    for row in ious:
        matched.append(bool(row.max() >= 0.5))
        if matched[-1]:
            ious[:, row.argmax()] = 0
    return matched


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boxes", type=Path, help="a COCO file with people's boxes")
    parser.add_argument("images", type=Path)
    options = parser.parse_args()
    document, boxes = json.loads(options.boxes.read_bytes()), defaultdict(list)
    files = {image["id"]: options.images / image["file_name"] for image in document["images"]}
    for annotation in document["annotations"]:
        boxes[files[annotation["image_id"]]].append(annotation["bbox"])
    by_crowding = sorted(files.values(), key=lambda file: -len(boxes[file]))
    standing = [
        Image.fromarray(read_image(file)).crop((x, y, x + width, y + height))
        for file in by_crowding[-400:]
        for x, y, width, height in boxes[file]
        if height > max(150, 1.8 * width)
    ]
    measure("Group photos", group_photos(standing))
    measure("The most crowded pictures", ((read_image(file), boxes[file]) for file in by_crowding[:_SCENES]))


if __name__ == "__main__":
    main()
