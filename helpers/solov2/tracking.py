"""Following instances from frame to frame, so that each keeps its colour."""

from dataclasses import dataclass
from itertools import count

import numpy as np

_LEAST_IOU = 0.1
_FRAMES_REMEMBERED = 30
_FRAMES_EARNED_BY_A_SIGHTING = 7  # So a false alarm is forgotten before it can take someone's place.
_REACH_PER_FRAME, _MOST_REACH = 0.1, 2.5  # The longer a track is hidden, the further off it may turn up.
# The share of the gap between a track and its new box that corrects each estimate.
_CENTRE_GAIN, _SPEED_GAIN, _LENGTH_GAIN = 0.6, 0.25, 0.1


@dataclass(slots=True)
class _Axis:
    """In plain numbers, which for so few are several times as fast as arrays."""

    centre: float
    length: float
    speed: float = 0

    def miss(self, centre: float, length: float) -> float:
        """The move that both edges agree on. One edge also moves when a person slips behind something."""
        shift, slack = centre - self.centre, abs(length - self.length) / 2
        return sorted((shift - slack, 0, shift + slack))[1]


@dataclass(slots=True)
class _Track:
    """An alpha-beta filter on each axis: move at a steady speed, then lean towards what was seen."""

    identity: int
    label: str
    x: _Axis
    y: _Axis
    sightings: int = 1
    frames_unseen: int = 0

    @property
    def is_lost(self) -> bool:
        return self.frames_unseen >= min(_FRAMES_REMEMBERED, _FRAMES_EARNED_BY_A_SIGHTING * self.sightings)

    def advance(self) -> None:
        self.frames_unseen += 1
        self.x.centre += self.x.speed
        self.y.centre += self.y.speed

    def correct(self, x: float, y: float, width: float, height: float) -> None:
        self.sightings = seen = self.sightings + 1
        # A young track learns faster, by the gains that fit a straight line to all its sightings.
        centre_gain = self._over_the_gap(max(_CENTRE_GAIN, (4 * seen - 2) / (seen * (seen + 1))))
        speed_gain = self._over_the_gap(max(_SPEED_GAIN, 6 / (seen * (seen + 1))))
        length_gain = max(_LENGTH_GAIN, 1 / seen)
        for axis, centre, length in ((self.x, x, width), (self.y, y, height)):
            miss = axis.miss(centre, length)
            axis.centre += centre_gain * miss
            axis.speed += speed_gain * miss / self.frames_unseen
            axis.length += length_gain * (length - axis.length)
        self.frames_unseen = 0

    def _over_the_gap(self, gain: float) -> float:
        return 1 - (1 - gain) ** self.frames_unseen


class Tracker:
    """Pairs each box with the track that was heading there, the best overlap first."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._identities = count()

    def identify(self, boxes: np.ndarray, labels: list[str]) -> list[int]:
        places = [(x + width / 2, y + height / 2, width, height) for x, y, width, height in boxes.tolist()]
        self._tracks = [track for track in self._tracks if not track.is_lost]
        for track in self._tracks:
            track.advance()

        matched: dict[int, _Track] = {}
        if self._tracks and places:
            ious = _ious_within_reach(np.array(places), self._tracks)
            for index, known in sorted(np.argwhere(ious >= _LEAST_IOU).tolist(), key=lambda p: -ious[*p]):
                track = self._tracks[known]
                if index not in matched and track.frames_unseen and track.label == labels[index]:
                    track.correct(*places[index])
                    matched[index] = track
        for index, (x, y, width, height) in enumerate(places):
            if index not in matched:
                track = _Track(next(self._identities), labels[index], _Axis(x, width), _Axis(y, height))
                self._tracks.append(matched.setdefault(index, track))
        return [matched[index].identity for index in range(len(places))]


def _ious_within_reach(places: np.ndarray, tracks: list[_Track]) -> np.ndarray:
    """Places x tracks: the IoU of each pair of boxes, once both are enlarged by the track's reach."""
    known = np.array([(t.x.centre, t.y.centre, t.x.length, t.y.length, t.frames_unseen) for t in tracks])
    reach = np.minimum(1 + _REACH_PER_FRAME * known[:, 4:], _MOST_REACH)
    distances = np.abs(places[:, None, :2] - known[:, :2]) / reach
    new_sides, known_sides = places[:, None, 2:], known[:, 2:4]
    shared_sides = np.minimum((new_sides + known_sides) / 2 - distances, np.minimum(new_sides, known_sides))
    shared = np.maximum(shared_sides, 0).prod(2)
    return shared / (new_sides.prod(2) + known_sides.prod(1) - shared)
