"""Following instances from frame to frame, so that each keeps its colour and its `track`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count

_LEAST_IOU = 0.1
_FRAMES_REMEMBERED = 30
_FRAMES_EARNED_BY_A_SIGHTING = 7  # So a false alarm is forgotten before it can take someone's place.
_REACH_PER_FRAME, _MOST_REACH = 0.1, 2.5  # The longer a track is hidden, the further off it may turn up.
# The share of the gap between a track and its new box that corrects each estimate.
_CENTRE_GAIN, _SPEED_GAIN, _LENGTH_GAIN = 0.6, 0.25, 0.1
_SETTLED = 10  # Sightings, after which the gains are these.

_Place = tuple[float, float, float, float]  # A box's centre, then its width and height.


@dataclass(slots=True)
class _Axis:
    """In plain numbers, which for so few are several times as fast as arrays."""

    centre: float
    length: float
    speed: float = 0

    def overlap(self, centre: float, length: float, reach: float) -> float:
        shared = (length + self.length) / 2 - abs(centre - self.centre) / reach
        return min(shared, length, self.length) if shared > 0 else 0

    def miss(self, centre: float, length: float) -> float:
        """The move that both edges agree on. One edge also moves when a person slips behind something."""
        shift, slack = centre - self.centre, abs(length - self.length) / 2
        return shift - slack if shift > slack else shift + slack if shift < -slack else 0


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

    def overlaps(self, places: list[_Place]) -> Iterator[tuple[int, float]]:
        """The index and IoU of each place that meets the track, once both are enlarged by its reach."""
        reach = min(1 + _REACH_PER_FRAME * self.frames_unseen, _MOST_REACH)
        centre, length = self.x.centre, self.x.length
        for index, (x, y, width, height) in enumerate(places):
            if 2 * abs(x - centre) > reach * (width + length):  # As most are. It saves a call.
                continue
            if (across := self.x.overlap(x, width, reach)) and (down := self.y.overlap(y, height, reach)):
                yield index, across * down / (width * height + self.x.length * self.y.length - across * down)

    def correct(self, x: float, y: float, width: float, height: float) -> None:
        self.sightings += 1
        centre_gain, speed_gain, length_gain = _gains(min(self.sightings, _SETTLED), self.frames_unseen)
        for axis, centre, length in ((self.x, x, width), (self.y, y, height)):
            miss = axis.miss(centre, length)
            axis.centre += centre_gain * miss
            axis.speed += speed_gain * miss / self.frames_unseen
            axis.length += length_gain * (length - axis.length)
        self.frames_unseen = 0


@cache
def _gains(seen: int, gap: int) -> tuple[float, float, float]:
    """A young track learns faster, by the gains that fit a straight line to all its sightings."""
    centre = max(_CENTRE_GAIN, (4 * seen - 2) / (seen * (seen + 1)))
    speed = max(_SPEED_GAIN, 6 / (seen * (seen + 1)))
    return 1 - (1 - centre) ** gap, 1 - (1 - speed) ** gap, max(_LENGTH_GAIN, 1 / seen)


class Tracker:
    """Pairs each box with the track that was heading there, the best overlap first."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._identities = count()

    def identify(self, boxes: Iterable[Sequence[float]], labels: list[str]) -> list[int]:
        places = [(x + width / 2, y + height / 2, width, height) for x, y, width, height in boxes]
        self._tracks = [track for track in self._tracks if not track.is_lost]
        for track in self._tracks:
            track.advance()

        pairs = [
            (iou, index, track)
            for track in self._tracks
            for index, iou in track.overlaps(places)
            if iou >= _LEAST_IOU and labels[index] == track.label
        ]
        matched: dict[int, _Track] = {}
        for _, index, track in sorted(pairs, key=lambda pair: -pair[0]):
            if index not in matched and track.frames_unseen:
                track.correct(*places[index])
                matched[index] = track
        for index, (x, y, width, height) in enumerate(places):
            if index not in matched:
                matched[index] = _Track(
                    next(self._identities), labels[index], _Axis(x, width), _Axis(y, height)
                )
                self._tracks.append(matched[index])
        return [matched[index].identity for index in range(len(places))]
