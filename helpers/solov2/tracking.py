"""Following instances from frame to frame, so that each keeps its colour."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from pycocotools import mask as coco_mask

_LEAST_IOU = 0.1
_FRAMES_REMEMBERED = 10
_AGILITY = 0.4  # The share of a track's speed that comes from its latest move.


@dataclass
class _Track:
    """In plain numbers, which for so few are several times as fast as arrays."""

    identity: int
    label: str
    box: list[float]
    x_speed: float = 0
    y_speed: float = 0
    frames_unseen: int = 0

    def expected_box(self) -> list[float]:
        left, top, *size = self.box
        return [left + self.x_speed * self.frames_unseen, top + self.y_speed * self.frames_unseen, *size]

    def move_to(self, box: list[float]) -> None:
        (x, y), (last_x, last_y) = _centre(box), _centre(self.box)
        self.x_speed += _AGILITY * ((x - last_x) / self.frames_unseen - self.x_speed)
        self.y_speed += _AGILITY * ((y - last_y) / self.frames_unseen - self.y_speed)
        self.box, self.frames_unseen = box, 0


def _centre(box: list[float]) -> tuple[float, float]:
    left, top, width, height = box
    return left + width / 2, top + height / 2


class Tracker:
    """Pairs each box with the track that was heading there, the best overlap first."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._identities = count()

    def identify(self, boxes: np.ndarray, labels: list[str]) -> list[int]:
        places = boxes.tolist()
        self._tracks = [track for track in self._tracks if track.frames_unseen < _FRAMES_REMEMBERED]
        for track in self._tracks:
            track.frames_unseen += 1

        matched: dict[int, _Track] = {}
        if self._tracks and len(boxes):
            expected = np.array([track.expected_box() for track in self._tracks], float)
            ious = coco_mask.iou(boxes.astype(float), expected, [False] * len(expected))
            for index, known in sorted(np.argwhere(ious >= _LEAST_IOU).tolist(), key=lambda p: -ious[*p]):
                track = self._tracks[known]
                if index not in matched and track.frames_unseen and track.label == labels[index]:
                    track.move_to(places[index])
                    matched[index] = track
        for index, box in enumerate(places):
            if index not in matched:
                matched[index] = _Track(next(self._identities), labels[index], box)
                self._tracks.append(matched[index])
        return [matched[index].identity for index in range(len(boxes))]
