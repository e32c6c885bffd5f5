"""Cutting a video's packets into keyframe intervals, each of which a decoder can take alone."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import av

_FEWEST_PACKETS = 48  # A decoder stands idle at both ends of an interval.
_START_CODE = re.compile(b"\0\0\1")
_VP9_FORMAT = slice(4, 9)  # VP9 has no parameter sets. These bytes of a keyframe give its colours and size.


class _Syntax(NamedTuple):
    """A codec's types of NAL unit."""

    type_of: Callable[[int], int]
    slices: range
    idr: tuple[int, ...]
    parameter_sets: tuple[int, ...]


_SYNTAXES = {
    "h264": _Syntax(lambda byte: byte % 32, range(1, 6), (5,), (7, 8)),
    "hevc": _Syntax(lambda byte: byte // 2 % 64, range(32), (19, 20), (32, 33, 34)),
}


class Piece(NamedTuple):
    packets: list[av.Packet]
    ends_interval: bool


def in_pieces(packets: Iterable[av.Packet], codec: str, size: int) -> Iterator[Piece]:
    """At most `size` packets at a time, of one interval. `codec` is vp9, or h264 or hevc in Annex B.

    An interval starts at an IDR picture, which no later picture looks past. An open GOP's keyframes are not
    such. The picture must also repeat every parameter set so far, since its decoder may have missed them.
    """
    held: list[av.Packet] = []
    known: set[bytes] = set()
    length = 0
    for packet in packets:
        is_idr, parameter_sets = read_head(packet, codec)
        known |= parameter_sets
        if is_idr and parameter_sets == known and length >= _FEWEST_PACKETS:
            yield Piece(held, True)
            held, length = [], 0
        elif len(held) == size:
            yield Piece(held, False)
            held = []
        held.append(packet)
        length += 1
    yield Piece(held, True)


def read_head(packet: av.Packet, codec: str) -> tuple[bool, set[bytes]]:
    """Whether it holds an IDR picture, and the parameter sets before that picture."""
    if codec not in _SYNTAXES:
        return packet.is_keyframe, {bytes(packet)[_VP9_FORMAT]} if packet.is_keyframe else set()
    syntax, data, found = _SYNTAXES[codec], bytes(packet), set[bytes]()
    for code in _START_CODE.finditer(data, endpos=len(data) - 1):
        kind = syntax.type_of(data[code.end()])
        if kind in syntax.slices:
            return kind in syntax.idr, found
        if kind in syntax.parameter_sets:
            found.add(data[code.end() :].partition(code[0])[0].rstrip(b"\0"))
    return False, found
