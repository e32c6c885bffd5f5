"""Finding phrases in a log, however it was coloured, wrapped or quoted.

Both are first squeezed: lower case, with no white space and no quotation marks. A phrase that a
terminal broke in the middle of a word is then whole again.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from helpers.base.text import strip_ansi

_IGNORED = b" \t'\"`"
_IGNORED_WIDE = [mark.encode() for mark in "\u2018\u2019“”\xa0\u3000\u200b│"]
_LONGEST_GAP = 200
_LONGEST_REACH = 1000
_TERMINAL_WIDTHS = (80, 100, 120)
_MOST_WRAPS = 12
_SHORT_LOG = 50_000
_TABLE_SIZE = 8_388_593


def squeeze(text: bytes) -> bytes:
    for mark in _IGNORED_WIDE:
        if mark[0] in text:  # One byte is ruled out many times faster than three.
            text = text.replace(mark, b"")
    return text.replace("\uff1a".encode(), b":").lower().translate(None, _IGNORED)


@cache
def _parts(phrase: str) -> list[bytes]:
    return squeeze(phrase.encode()).split(b"...")


def _compile(parts: list[bytes]) -> re.Pattern[bytes]:
    # A literal start, then bounded gaps that never backtrack: the time is linear in the log's size.
    gaps = (b"(?>.{0,%d}?%b)" % (_LONGEST_GAP, re.escape(part)) for part in parts[1:])
    return re.compile(re.escape(parts[0]) + b"".join(gaps))


def _word_hashes(text: bytes) -> np.ndarray:
    return np.frombuffer(text, np.uint32, len(text) // 4) % _TABLE_SIZE


class Hit(NamedTuple):
    """Where a phrase is: its offsets in the squeezed log, and its first and last line, from 0."""

    start: int
    end: int
    first_line: int
    last_line: int


class Log:
    def __init__(self, text: str) -> None:
        plain = strip_ansi(text).encode()
        squeezed = squeeze(plain)
        self._lines = plain.split(b"\n")
        self._starts = [0, *accumulate(map(len, squeezed.split(b"\n")))]
        self._squeezed = squeezed.replace(b"\n", b"")
        self._held: dict[str, bool] = {}

    def find(self, phrase: str) -> Iterator[Hit]:
        """Each line that holds the phrase, in which `...` stands for a short stretch of anything."""
        parts = _parts(phrase)
        if not all(map(self._may_hold, parts)) or not all(part in self._squeezed for part in parts[1:]):
            return
        pattern, start = _compile(parts), self._squeezed.find(parts[0])
        while start >= 0:
            resume = start + 1
            if match := pattern.match(self._squeezed, start):
                hit = Hit(start, match.end(), self._line_at(start), self._line_at(match.end() - 1))
                yield hit
                resume = min(self._starts[hit.first_line + 1], hit.end + _LONGEST_REACH // 2)
            start = self._squeezed.find(parts[0], resume)

    def holds(self, phrase: str) -> bool:
        if phrase not in self._held:
            self._held[phrase] = any(self.find(phrase))
        return self._held[phrase]

    def squeezed_around(self, hit: Hit, margin: int = 0) -> bytes:
        """The hit's lines, and at least `margin` characters on either side of it."""
        lines = self._whole_lines(hit.first_line, hit.last_line)
        start = min(max(self._starts[lines.start], hit.start - _LONGEST_REACH), hit.start - margin)
        end = max(min(self._starts[lines.stop], hit.end + _LONGEST_REACH), hit.end + margin)
        return self._squeezed[max(start, 0) : end]

    def quote(self, hit: Hit, extra_lines: int = 0) -> str:
        """The hit's lines as they were written, joined where the terminal wrapped them."""
        last = min(hit.last_line + extra_lines, len(self._lines) - 1)
        lines = self._whole_lines(max(hit.first_line - extra_lines, 0), last)
        return "".join(self._excerpt(n, hit) + ("" if self._wraps(n) else "\n") for n in lines).strip()

    def _whole_lines(self, first: int, last: int) -> range:
        lowest, highest = max(first - _MOST_WRAPS, 0), min(last + _MOST_WRAPS, len(self._lines) - 1)
        while first > lowest and self._wraps(first - 1):
            first -= 1
        while last < highest and self._wraps(last):
            last += 1
        return range(first, last + 1)

    def _excerpt(self, number: int, hit: Hit) -> str:
        line = self._lines[number]
        if len(line) <= 2 * _LONGEST_REACH:
            return line.decode()
        # Each step moves on by what squeezing removed from the stretch before it.
        position, remaining = 0, min(hit.start, self._starts[number + 1]) - self._starts[number]
        for _ in range(50):
            step = line[position : position + max(remaining, 0)]
            position, remaining = position + len(step), remaining - len(squeeze(step))
        start = max(position - _LONGEST_REACH // 2, 0)
        return f"{'…' if start else ''}{line[start : position + _LONGEST_REACH].decode(errors='ignore')}…"

    def _line_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def _may_hold(self, literal: bytes) -> bool:
        """Rules out most phrases without a pass over a long log, whose four-byte words are in a table."""
        if len(self._squeezed) < _SHORT_LOG:
            return literal in self._squeezed
        return any(self._words[_word_hashes(literal[shift:])].all() for shift in range(4))

    def _wraps(self, number: int) -> bool:
        line = self._lines[number]
        return self._width in _TERMINAL_WIDTHS and len(line.decode()) == self._width

    @cached_property
    def _words(self) -> np.ndarray:
        table = np.zeros(_TABLE_SIZE, bool)
        table[_word_hashes(self._squeezed)] = True
        return table

    @cached_property
    def _width(self) -> int:
        return max(map(len, map(bytes.decode, self._lines)))
