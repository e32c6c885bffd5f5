"""Cut object-free crops from a COCO file's pictures: those that fool a model most, and some at random.

Writes FOLDER/negatives.json and its pictures, as one more pair for `trtlab train`.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from pycocotools import mask as coco_mask

from helpers.base.files import check_output_folder, write_file
from helpers.base.gpu import gpu_usable
from helpers.solov2.data.coco import Example, read_coco
from helpers.solov2.model.geometry import letterbox
from helpers.solov2.model.head import flatten_grids
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.weights.files import load_weights
from helpers.video import write_image

_TRIES, _CROPS_A_PICTURE = 60, 2
# As shares of the picture's longer side. Much enlarged crops would teach that whatever is blurred is empty.
_LONG_SIDES, _SHORT_SIDES = (0.4, 0.8), (0.25, 0.5)
_MARGIN = 4  # Outlines are drawn by hand.
_BATCH = 32


def free_crops(example: Example, seed: int) -> list[np.ndarray]:
    """Crops that touch no object and no crowd."""
    pixels, random = example.pixels(), np.random.default_rng(seed)
    taken = np.zeros(example.shape, bool)
    for annotation in example.annotations:
        taken |= coco_mask.decode(annotation.rle) > 0
    taken, crops = np.pad(taken, _MARGIN), []
    for _ in range(_TRIES):
        shares = random.permutation([random.uniform(*_LONG_SIDES), random.uniform(*_SHORT_SIDES)])
        height, width = sides = np.clip(shares * max(example.shape), 1, example.shape).astype(int)
        top, left = random.integers(0, example.shape - sides, endpoint=True)
        if not taken[top : top + height + 2 * _MARGIN, left : left + width + 2 * _MARGIN].any():
            crops.append(pixels[top : top + height, left : left + width].copy())
        if len(crops) == _CROPS_A_PICTURE:
            break
    return crops


@torch.no_grad()
def highest_scores(model: SOLOv2, crops: list[np.ndarray], size: int) -> np.ndarray:
    device, scores = model.mean.device, []
    for start in range(0, len(crops), _BATCH):
        squares = [
            letterbox(torch.tensor(crop, device=device), size) for crop in crops[start : start + _BATCH]
        ]
        with torch.autocast(device.type, torch.float16, enabled=device.type == "cuda"):
            logits = model(torch.stack(squares).permute(0, 3, 1, 2).float()).logits
        scores.append(flatten_grids(logits).float().amax((1, 2)).sigmoid())
    return torch.cat(scores).cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="every object in its pictures must be labelled")
    parser.add_argument("images", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--weights", type=Path, help="default: the shipped person model")
    parser.add_argument("--hard", type=int, default=350)
    parser.add_argument("--random", type=int, default=150)
    parser.add_argument("--size", type=int, default=512)
    options = parser.parse_args()

    check_output_folder(options.output)
    model = load_weights(options.weights).to("cuda" if gpu_usable() else "cpu")
    examples = read_coco(options.annotations, options.images).examples
    with ThreadPoolExecutor() as pool:
        crops = [crop for some in pool.map(free_crops, examples, range(len(examples))) for crop in some]
    if not crops:
        parser.error("no picture has a large enough part without objects")
    scores = highest_scores(model, crops, options.size)
    hard, rest = np.split(np.argsort(-scores), [options.hard])
    images = []
    for index in [*hard.tolist(), *np.random.default_rng(0).permutation(rest)[: options.random].tolist()]:
        write_image(options.output / (name := f"{index}.bmp"), crop := crops[index])
        images.append({"id": index, "file_name": name, "height": crop.shape[0], "width": crop.shape[1]})
    document = {"images": images, "annotations": [], "categories": []}
    write_file(options.output / "negatives.json", json.dumps(document).encode())
    span = f"{scores[hard[-1]]:.2f} to {scores[hard[0]]:.2f}" if len(hard) else "nothing"
    print(f"Kept {len(images)} of {len(crops)} crops. The {len(hard)} hard ones score {span}.")


if __name__ == "__main__":
    main()
