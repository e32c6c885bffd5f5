"""COCO's compressed run lengths, made on the masks' device in steps of fixed shape."""

import torch
from torch import Tensor

_BITS, _SIGN, _MORE = 5, 0x10, 0x20  # A character holds five bits of a signed number, and a flag.


def encode_runs(masks: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """A table with a row of characters for each of `room` runs, and where each mask's rows start and end.

    The last mask ends at `room` if the room was too little. `counts_text` reads a mask's rows.
    """
    pixels = masks.mT.flatten(1)
    count, length = pixels.shape
    # A run ends wherever a pixel differs from the one before, and after the last pixel.
    is_end = pixels.new_empty(count, length + 1)
    is_end[:, 0] = pixels[:, 0]
    torch.ne(pixels[:, 1:], pixels[:, :-1], out=is_end[:, 1:-1])
    is_end[:, -1].fill_(True)
    ends = torch.nonzero_static(is_end.flatten(), size=room, fill_value=is_end.numel())[:, 0]
    firsts = torch.searchsorted(ends, torch.arange(count + 1, device=ends.device) * (length + 1))

    ordinals = torch.arange(room, device=ends.device) - firsts[ends // (length + 1)]
    runs = torch.where(ordinals == 0, ends % (length + 1), ends - ends.roll(1))
    # From the fourth on, a run is stored as its difference from the last run of the same colour.
    numbers = torch.where(ordinals > 2, runs - runs.roll(2), runs)
    return _characters(numbers, length), torch.stack([firsts[:-1], firsts[1:]], dim=1)


def _characters(numbers: Tensor, largest: int) -> Tensor:
    """A row for each number, with 0 in the places that it does not need."""
    shifts = torch.arange(0, largest.bit_length() + 1, _BITS, device=numbers.device)
    shifted = numbers[:, None] >> shifts
    bits, rest = shifted & (_MORE - 1), shifted >> _BITS
    more = torch.where(bits >= _SIGN, rest != -1, rest != 0)
    needed = more.roll(1, 1) | (shifts == 0)
    return ((bits + more * _MORE + ord("0")) * needed).byte()


def counts_text(rows: bytes) -> str:
    return rows.translate(None, b"\0").decode("ascii")
