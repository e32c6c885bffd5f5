"""What a pass tells of its work."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

_MOST_NAMES = 5


@dataclass(frozen=True)
class Padding:
    """An output whose length on `axis` is now fixed. The output `count` says how much of it is real."""

    axis: int
    count: str


@dataclass(frozen=True)
class BakedBatch:
    """The one batch size at which the original is right, and the axis on which each input has it."""

    size: int
    axes: Mapping[str, int]


@dataclass(frozen=True)
class Fault:
    kind: str
    nodes: tuple[str, ...]
    """Where it lies: nodes, or else inputs and outputs."""
    cause: str
    change: str = ""
    """What was done about it. Empty if it could not be mended."""
    caveat: str = ""
    """Where the mended model may differ from the original."""
    baked_batch: BakedBatch | None = None
    padding: Mapping[str, Padding] = field(default_factory=dict)


def listed(names: Iterable[str | None]) -> str:
    unique = [repr(name) for name in dict.fromkeys(names)]
    more = f" and {len(unique) - _MOST_NAMES} more" if len(unique) > _MOST_NAMES else ""
    return ", ".join(unique[:_MOST_NAMES]) + more


def names_of(things: Iterable) -> tuple[str, ...]:
    return tuple(dict.fromkeys(thing.name for thing in things))
