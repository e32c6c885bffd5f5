from itertools import combinations

import numpy as np
import pytest
import torch

from helpers.solov2 import Instances, draw_instances
from helpers.solov2.inference.masks import mask_boxes
from helpers.solov2.pipeline.captions import Layout, largest_caption
from helpers.solov2.pipeline.overlay import Detection, owners_of, paint, paint_yuv, plan_drawing
from helpers.video.yuv import Coding, to_rgb, to_yuv

GREY = np.full((80, 160, 3), 100, np.uint8)


def squares(*lefts, device="cpu"):
    masks = torch.zeros(len(lefts), 80, 160, dtype=torch.bool, device=device)
    for mask, left in zip(masks, lefts, strict=True):
        mask[40:70, left : left + 30] = True
    return Instances(["person"] * len(lefts), [0.5] * len(lefts), masks, mask_boxes(masks).cpu().numpy())


def test_a_mask_is_tinted_outlined_and_captioned_and_the_first_is_on_top():
    found = squares(50, 70)
    drawn = draw_instances(GREY, found)
    assert drawn[55, 75].tolist() == drawn[55, 60].tolist() == [177, 88, 88] != drawn[55, 90].tolist()
    assert drawn[40, 60].tolist() == [255, 77, 77]
    assert drawn[20:40].min() < 40 and (drawn[20:40] == (255, 77, 77)).all(2).any()
    assert (drawn[70:] == 100).all() and (GREY == 100).all()
    assert found.masks.view(torch.uint8).max() == 1


def test_captions_of_neighbours_are_both_whole():
    def ink(*lefts):
        return (draw_instances(GREY, squares(*lefts))[:40].max(2) < 70).sum()

    assert ink(50, 70) == ink(50) + ink(70) > 40


def test_in_a_crowd_no_caption_covers_another_or_leaves_the_frame():
    layout, random = Layout((120, 300)), np.random.default_rng(0)
    corners = [
        layout.place([*box, 20, 20], 14, 70) for box in random.integers(0, (280, 100), (60, 2)).tolist()
    ]
    placed = [corner for corner in corners if corner]
    assert all(corners[:5]) and 15 < len(placed) < 60
    assert all(0 <= x <= 230 and 0 <= y <= 106 for x, y in placed)
    assert all(abs(x - u) >= 70 or abs(y - v) >= 14 for (x, y), (u, v) in combinations(placed, 2))


@pytest.mark.parametrize("shape", [(1, 1), (5, 200), (200, 5)])
def test_a_frame_smaller_than_its_caption(shape):
    masks = torch.ones(1, *shape, dtype=torch.bool)
    found = Instances(["person"], [1.0], masks, mask_boxes(masks).numpy())
    assert draw_instances(np.zeros((*shape, 3), np.uint8), found).any()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_batch_is_drawn_as_its_frames_are_alone(device):
    scenes = [squares(*lefts) for lefts in [(10, 100, 60, 70), (), (130,)]]
    masks, seen = torch.zeros(6, 3, 80, 160, dtype=torch.bool), []
    for frame, found in enumerate(scenes):
        masks[: len(found), frame] = found.masks
        seen.append([Detection(n, "person", 0.5, box, n) for n, box in enumerate(found.boxes.tolist())])
    plan = plan_drawing(seen, 6, (80, 160), largest_caption(["person", "a longer label"], (80, 160)))
    drawn = paint(
        torch.tensor(np.stack([GREY] * 3), device=device),
        owners_of(masks.to(device), 6),
        **{name: torch.tensor(array, device=device) for name, array in plan.items()},
    )
    assert np.array_equal(drawn.cpu(), [draw_instances(GREY, found) for found in scenes])
    assert np.array_equal(drawn[1].cpu(), GREY)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "coding", [Coding(), Coding((0.299, 0.114)), Coding((0.299, 0.114), full_range=True, interleaved=True)]
)
def test_painting_in_yuv_gives_the_picture_that_rgb_does(device, coding):
    found = squares(11, 96, 130)
    seen = [Detection(n, "person", 0.5, box, n) for n, box in enumerate(found.boxes.tolist())]
    plan = plan_drawing([seen, []], 3, (80, 160), largest_caption(["person"], (80, 160)))
    drawing = {name: torch.tensor(array, device=device) for name, array in plan.items()}
    drawing["owners"] = owners_of(torch.stack([found.masks, found.masks & False], dim=1).to(device), 3)
    frames = torch.tensor(np.random.default_rng(0).integers(108, 148, (2, 120, 160), np.uint8), device=device)

    drawn = paint_yuv(frames, coding, **drawing)
    error = (drawn.int() - to_yuv(paint(to_rgb(frames, coding), **drawing))).abs().cpu()
    assert error[1].max() <= 1 and torch.equal(drawn[1], frames[1]) == (coding == Coding())
    assert error[0].max() <= 2


def test_more_instances_than_a_byte_can_count():
    found = squares(*[10] * 299, 100)
    assert owners_of(found.masks[:, None], 300)[0, 55, [20, 110, 150]].tolist() == [300, 1, 0]
    assert draw_instances(GREY, found)[55, 110].tolist() != [100] * 3
