"""Cutting an H.264 stream into keyframe intervals that can each be decoded alone."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av

_IDR, _PARAMETER_SETS = 5, (7, 8)  # Types of NAL unit.
_FEWEST_PACKETS = 48  # A decoder's threads stand idle at both ends of an interval.


class Interval(NamedTuple):
    packets: list[av.Packet]
    is_independent: bool
    """Otherwise it only holds what was read before the cutting had to stop."""

    def shown_stamps(self) -> list[int]:
        """An edit list hides the others."""
        return sorted(packet.pts or 0 for packet in self.packets if not packet.is_discard)


def cut_into_intervals(
    packets: Iterable[av.Packet], extradata: bytes, longest: int, limit: int | None
) -> Iterator[Interval]:
    """Cut before IDR pictures, which no later picture looks past. An open GOP's keyframes are not such.

    It stops at an interval of over `longest` packets, after `limit` packets, and at any packet that has
    no timestamp or changes the parameter sets of `extradata`. The rest stay unread.
    """
    held: list[av.Packet] = []
    for count, packet in enumerate(packets, 1):
        units = _nal_units(bytes(packet), extradata)
        if packet.is_keyframe and len(held) >= _FEWEST_PACKETS and any(_type(n) == _IDR for n in units):
            yield Interval(held, True)
            held = []
        held.append(packet)
        changes_parameters = packet.has_sidedata("new_extradata") or any(
            _type(unit) in _PARAMETER_SETS and unit.rstrip(b"\0") not in extradata for unit in units
        )
        if changes_parameters or packet.pts is None or len(held) > longest or count == limit:
            yield Interval(held, False)
            return
    yield Interval(held, True)


def _nal_units(data: bytes, extradata: bytes) -> list[bytes]:
    if extradata[0] != 1:  # Annex B, as in MPEG-TS. Elsewhere each unit follows its length.
        return data.split(b"\0\0\1")[1:]
    units, start, width = [], 0, extradata[4] % 4 + 1
    while start < len(data):
        end = start + width + int.from_bytes(data[start : start + width])
        units.append(data[start + width : end])
        if end == start + width:  # Damage, such as a stretch of zeros.
            break
        start = end
    return units


def _type(unit: bytes) -> int:
    return unit[0] % 32 if unit else 0
