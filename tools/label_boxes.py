"""Give each box of a COCO file a model-labelled mask, made by SAM 2.1.

Needs `pip install transformers==5.17.0`.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm
from transformers import Sam2Model

from helpers.base.files import write_file
from helpers.solov2.data.coco import Example, read_coco
from helpers.solov2.inference.instances import encode_mask
from helpers.solov2.model.config import PIXEL_MEAN, PIXEL_STD
from helpers.video import read_image

SAM_SIZE, MASK_SIZE = 1024, 256
_BATCH, _LEARNING_RATE = 16, 1.5e-4
_HELD_OUT_EVERY = 10
_MOST_OUTLINED = 13  # In one of COCO's pictures. The other people share one region, which is listed last.


class Outlined(NamedTuple):
    """An object with a known mask, as SAM's decoder sees it."""

    features: list[Tensor]
    corners: Tensor
    mask: Tensor


def mark_crowds(annotations: list[dict[str, Any]]) -> None:
    """For one picture of a copy of COCO's people that has lost `iscrowd`."""
    widest = max(annotations, key=lambda annotation: annotation["bbox"][2])
    # A full picture may have lost a box or two as well.
    if len(annotations) > _MOST_OUTLINED - 2 * (widest is annotations[-1]):
        annotations[-1]["iscrowd"] = 1


def _quickly(sam: Any) -> torch.autocast:
    return torch.autocast("cuda", torch.bfloat16, enabled=sam.device.type == "cuda")


def features_of(sam: Any, image: np.ndarray) -> list[Tensor]:
    pixels = torch.tensor(image, device=sam.device)
    pixels = (pixels - torch.tensor(PIXEL_MEAN).to(sam.device)) / torch.tensor(PIXEL_STD).to(sam.device)
    pixels = F.interpolate(pixels.permute(2, 0, 1)[None], (SAM_SIZE, SAM_SIZE), mode="bilinear")
    with _quickly(sam):
        return sam.get_image_embeddings(pixels)


def corners_of(boxes: Any, shape: tuple[int, ...]) -> Tensor:
    """From COCO's boxes to left, top, right and bottom, as fractions of the picture."""
    start, extent = torch.tensor(boxes, dtype=torch.float).split(2, dim=-1)
    return torch.cat([start, start + extent], dim=-1) / torch.tensor([shape[1], shape[0]] * 2)


def logits_of(sam: Any, features: list[Tensor], corners: Tensor) -> Tensor:
    """`corners` is pictures x boxes x 4."""
    with _quickly(sam):
        output = sam(image_embeddings=features, input_boxes=corners * SAM_SIZE, multimask_output=False)
    return output.pred_masks[:, :, 0].float()


def inside(corners: Tensor, shape: tuple[int, ...]) -> Tensor:
    left, top, right, bottom = corners.movedim(-1, 0)[..., None, None]
    y, x = ((torch.arange(side, device=corners.device) + 0.5) / side for side in shape[:2])
    return (x >= left) & (x <= right) & (y[:, None] >= top) & (y[:, None] <= bottom)


@torch.no_grad()
def masks_in_boxes(sam: Any, image: np.ndarray, boxes: list[list[float]]) -> np.ndarray:
    corners = corners_of(boxes, image.shape).to(sam.device)
    logits = logits_of(sam, features_of(sam, image), corners[None])
    logits = F.interpolate(logits, image.shape[:2], mode="bilinear")[0]
    logits = logits.masked_fill(~inside(corners, image.shape), -torch.inf)
    # A pixel that two masks claim goes to the surer one.
    return ((logits > 0) & (logits == logits.amax(0))).cpu().numpy()


def outlined_objects(sam: Any, examples: list[Example]) -> list[Outlined]:
    objects = []
    for example in examples:
        rles = [annotation.rle for annotation in example.annotations if not annotation.is_crowd]
        features = features_of(sam, example.pixels()) if rles else []
        for rle in rles:
            mask = torch.tensor(coco_mask.decode(rle), device=sam.device)[None].float()
            corners = corners_of(coco_mask.toBbox(rle), example.shape).to(sam.device)
            objects.append(Outlined(features, corners, F.adaptive_avg_pool2d(mask, MASK_SIZE)[0]))
    return objects


def loss_and_ious(sam: Any, objects: list[Outlined]) -> tuple[Tensor, Tensor]:
    levels, all_corners, masks = zip(*objects, strict=True)
    corners, wanted = torch.stack(all_corners), torch.stack(masks).flatten(1)
    features = [torch.cat(level) for level in zip(*levels, strict=True)]
    logits = logits_of(sam, features, corners[:, None]).flatten(1)
    boxed = inside(corners, (MASK_SIZE, MASK_SIZE)).flatten(1)
    guessed, cut = logits.sigmoid() * boxed, (logits > 0) & boxed
    dice = 2 * (guessed * wanted).sum(1) / (guessed.square() + wanted.square()).sum(1).clamp(min=1e-3)
    errors = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none") * boxed
    ious = (cut & (wanted > 0.5)).sum(1) / (cut | (wanted > 0.5)).sum(1).clamp(min=1)
    return (1 - dice + errors.sum(1) / boxed.sum(1).clamp(min=1)).mean(), ious


def learn_style(sam: Any, examples: list[Example], steps: int) -> None:
    """SAM leaves out a person's bag or helmet, where COCO's annotators draw around it."""
    held_out = outlined_objects(sam, examples[::_HELD_OUT_EVERY])
    objects = outlined_objects(sam, [e for n, e in enumerate(examples) if n % _HELD_OUT_EVERY])

    @torch.no_grad()
    def report(when: str) -> None:
        batches = (held_out[start : start + _BATCH] for start in range(0, len(held_out), _BATCH))
        iou = torch.cat([loss_and_ious(sam, batch)[1] for batch in batches]).mean()
        print(f"Mean IoU on {len(held_out)} held-out masks, {when}: {iou:.3f}", flush=True)

    report("before")
    decoder = sam.mask_decoder.requires_grad_()
    decoder.dynamic_multimask_via_stability = False  # Only the first of its masks is trained.
    optimizer = torch.optim.AdamW(decoder.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, steps, pct_start=0.1)
    for chosen in torch.randint(len(objects), (steps, _BATCH)).tolist():
        optimizer.zero_grad()
        loss_and_ious(sam, [objects[index] for index in chosen])[0].backward()
        torch.nn.utils.clip_grad_norm_(decoder.parameters(), 1)
        optimizer.step()
        schedule.step()
    report("after")


def label(sam: Any, image: np.ndarray, annotations: list[dict[str, Any]]) -> None:
    """A crowd gets its whole box, in which training then takes nothing for background."""
    masks = masks_in_boxes(sam, image, [a["bbox"] for a in annotations if not a.get("iscrowd")] or [[0] * 4])
    singles = iter(masks)
    for annotation in annotations:
        if annotation.get("iscrowd"):
            mask = inside(corners_of(annotation["bbox"], image.shape), image.shape).numpy()
        else:
            mask = next(singles)
        annotation.update(segmentation=encode_mask(mask), area=int(mask.sum()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="facebook/sam2.1-hiera-small")
    parser.add_argument(
        "--style", nargs=2, type=Path, metavar=("ANNOTATIONS", "IMAGES"), help="first learn from these masks"
    )
    parser.add_argument("--steps", type=int, default=700, help="of that learning")
    parser.add_argument("--mark-crowds", action="store_true", help="for COCO's people, without `iscrowd`")
    options = parser.parse_args()

    torch.manual_seed(0)
    sam: Any = Sam2Model.from_pretrained(options.model, dtype=torch.float)
    sam.to("cuda" if torch.cuda.is_available() else "cpu").eval().requires_grad_(False)
    if options.style:
        learn_style(sam, read_coco(*options.style).examples, options.steps)
    document = json.loads(options.annotations.read_bytes())
    by_image = defaultdict(list)
    for annotation in document["annotations"]:
        by_image[annotation["image_id"]].append(annotation)
    for image in tqdm([image for image in document["images"] if by_image[image["id"]]], mininterval=10):
        if options.mark_crowds:
            mark_crowds(by_image[image["id"]])
        label(sam, read_image(options.images / image["file_name"]), by_image[image["id"]])
    document["info"] = {"description": f"The masks are model-labelled by {options.model}."}
    write_file(options.output, json.dumps(document).encode())


if __name__ == "__main__":
    main()
