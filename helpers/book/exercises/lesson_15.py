"""Exercises of lesson 15: the letterbox's inverse, NMS of a fixed size, and YOLOv8's layout."""

from random import Random

import torch

from helpers.book.exercises.case_arrays import random_array
from helpers.book.exercises.exercise import Case, Exercise


def to_picture(boxes: torch.Tensor, picture_shape: tuple, input_shape: tuple) -> torch.Tensor:
    (height, width), (input_height, input_width) = picture_shape, input_shape
    scale = min(input_height / height, input_width / width)
    top = (input_height - round(height * scale)) // 2
    left = (input_width - round(width * scale)) // 2
    moved = (boxes - torch.tensor([left, top, left, top])) / scale
    return moved.clamp(min=0).minimum(torch.tensor([width, height, width, height]))


def _without_the_offset(boxes: torch.Tensor, picture_shape: tuple, input_shape: tuple) -> torch.Tensor:
    scale = min(new / old for new, old in zip(input_shape, picture_shape, strict=True))
    return (boxes / scale).clamp(min=0).minimum(torch.tensor(picture_shape[::-1] * 2))


def _without_cutting(boxes: torch.Tensor, picture_shape: tuple, input_shape: tuple) -> torch.Tensor:
    old, new = torch.tensor(picture_shape[::-1] * 2), torch.tensor(input_shape[::-1] * 2)
    scale = (new / old).min()
    return (boxes - (new - (old * scale).round()) // 2) / scale


def _fresh_letterbox(random: Random, size: int) -> Case:
    while True:
        picture, target = ((random.randint(8, 24 * size), random.randint(8, 24 * size)) for _ in range(2))
        scale = min(new / old for new, old in zip(target, picture, strict=True))
        if all(abs(side * scale % 1 - 0.5) > 0.05 for side in picture):  # Halves round either way.
            break
    xs, ys = ([sorted(random.sample(range(side + 1), 2)) for _ in range(size)] for side in target[::-1])
    boxes = torch.tensor([[x[0], y[0], x[1], y[1]] for x, y in zip(xs, ys, strict=True)])
    return Case((boxes.float(), picture, target))


def fixed_nms(ious: torch.Tensor, scores: torch.Tensor, threshold: float, slots: int) -> torch.Tensor:
    alive, kept = torch.ones_like(scores, dtype=torch.bool), []
    for _ in range(slots):
        best = torch.where(alive, scores, -torch.inf).argmax()
        kept.append(torch.where(alive[best], best, -1))
        alive = alive & (ious[best] <= threshold)
    return torch.stack(kept)


def _dropped_by_any_better(
    ious: torch.Tensor, scores: torch.Tensor, threshold: float, slots: int
) -> list[int]:
    dropped = ((ious > threshold) & (scores[:, None] > scores)).any(dim=0)
    kept = [index for index in scores.argsort(descending=True).tolist() if not dropped[index]]
    return (kept + [-1] * slots)[:slots]


def _not_padded(ious: torch.Tensor, scores: torch.Tensor, threshold: float, slots: int) -> torch.Tensor:
    kept = fixed_nms(ious, scores, threshold, slots)
    return kept[kept >= 0]


def _fresh_overlaps(random: Random, size: int) -> Case:
    # Eighths are the same in float32 and float64, so an overlap can lie exactly on the threshold.
    count = size + random.randint(0, 2)
    upper = torch.from_numpy(random_array(random, (count, count), [0, 0, *range(8)])).triu(1) / 8
    scores = torch.tensor(random.sample(range(-4, 9), count)) / 8
    return Case(
        (upper + upper.T + torch.eye(count), scores, random.randint(2, 6) / 8, random.randint(1, count + 1))
    )


def read_yolo(output0: torch.Tensor, threshold: float) -> torch.Tensor:
    predictions = output0[0].T
    centres, halves = predictions[:, :2], predictions[:, 2:4] / 2
    scores, labels = predictions[:, 4:].max(dim=1)
    rows = torch.column_stack([centres - halves, centres + halves, scores, labels])
    return rows[scores > threshold]


def _centres_as_corners(output0: torch.Tensor, threshold: float) -> torch.Tensor:
    scores, labels = output0[0, 4:].max(dim=0)
    return torch.column_stack([output0[0, :4].T, scores, labels])[scores > threshold]


def _with_another_sigmoid(output0: torch.Tensor, threshold: float) -> torch.Tensor:
    return read_yolo(torch.cat([output0[:, :4], output0[:, 4:].sigmoid()], dim=1), threshold)


def _yolo_output(*predictions: list[float]) -> torch.Tensor:
    return torch.tensor(predictions).T[None].contiguous()


def _fresh_predictions(random: Random, size: int) -> Case:
    classes = random.randint(1, 3)
    predictions = [
        [*random.choices(range(2, 40), k=4), *(n / 16 for n in random.sample(range(16), classes))]
        for _ in range(size + random.randint(0, 4))
    ]
    return Case((_yolo_output(*predictions), random.randint(2, 10) / 16))


_CHAIN = torch.tensor([[1, 0.75, 0.25], [0.75, 1, 0.75], [0.25, 0.75, 1]])

EXERCISES = [
    Exercise(
        name="15-to-picture",
        solution=to_picture,
        returns="a tensor of shape N × 4",
        cases=[
            Case((torch.tensor([[10.0, 30, 20, 40]]), (100, 200), (100, 100)), [[20.0, 10.0, 40.0, 30.0]]),
            Case((torch.tensor([[40.0, 5, 50, 15]]), (80, 40), (40, 80)), [[20.0, 10.0, 40.0, 30.0]]),
            Case((torch.tensor([[-4.0, 10, 104, 90]]), (100, 200), (100, 100)), [[0.0, 0.0, 200.0, 100.0]]),
            Case((torch.tensor([[2.0, 3, 4, 5]]), (5, 10), (10, 10)), [[2.0, 1.0, 4.0, 3.0]]),
        ],
        fresh_case=_fresh_letterbox,
        mistakes={
            _without_the_offset: "The padding comes first. Subtract it before you divide by the scale.",
            _without_cutting: "A box that reaches into the padding must be clipped to the image.",
            lambda boxes, picture, target: to_picture(boxes, picture[::-1], target[::-1]): "A shape is "
            "(height, width), and a box starts with x.",
        },
        hint="The scale is the smaller of the two ratios. Half of what is left, rounded down, is the offset.",
        tolerance=1e-3,
    ),
    Exercise(
        name="15-fixed-nms",
        solution=fixed_nms,
        returns="a tensor of `slots` indices",
        cases=[
            Case((torch.eye(3), torch.tensor([0.5, 0.9, 0.7]), 0.5, 2), [1, 2]),
            Case((_CHAIN, torch.tensor([0.5, 0.9, 0.7]), 0.5, 3), [1, -1, -1]),
            Case((_CHAIN, torch.tensor([0.9, 0.7, 0.5]), 0.5, 4), [0, 2, -1, -1]),
            Case((_CHAIN, torch.tensor([0.5, -0.7, -0.2]), 0.75, 3), [0, 2, 1]),
        ],
        fresh_case=_fresh_overlaps,
        mistakes={
            _dropped_by_any_better: "A suppressed box suppresses no others. Only kept boxes count.",
            _not_padded: "The length still depends on the data. Fill the unused slots with -1.",
            lambda *arguments: fixed_nms(*arguments).clamp(min=0): "With no box left, `argmax` still gives "
            "0, which is a real box. Write -1.",
        },
        hint="Keep a mask of the remaining boxes. Each iteration takes the best, and updates the mask.",
    ),
    Exercise(
        name="15-read-yolo",
        solution=read_yolo,
        returns="a tensor with six columns",
        cases=[
            Case(
                (_yolo_output([10, 20, 4, 6, 0.25, 0.75], [30, 30, 8, 2, 0.125, 0.25]), 0.5),
                [[8.0, 17.0, 12.0, 23.0, 0.75, 1.0]],
            ),
            Case(
                (_yolo_output([5, 5, 2, 2, 0.5], [9, 7, 6, 4, 0.625], [3, 4, 2, 8, 0.875]), 0.5),
                [[6.0, 5.0, 12.0, 9.0, 0.625, 0.0], [2.0, 0.0, 4.0, 8.0, 0.875, 0.0]],
            ),
            Case((_yolo_output([5, 5, 2, 2, 0.25, 0.125]), 0.5), torch.zeros(0, 6)),
        ],
        fresh_case=_fresh_predictions,
        mistakes={
            _centres_as_corners: "The four numbers are a centre, a width and a height. Make corners.",
            _with_another_sigmoid: "The scores have already been through a sigmoid.",
            lambda output0, threshold: read_yolo(
                output0, -1
            ): "Leave out the predictions whose best score is not above the threshold.",
        },
        hint="`output0[0].T` has a row per prediction. There is no objectness: scores start at column 4.",
    ),
]
