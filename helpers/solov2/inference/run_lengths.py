"""COCO's compressed run lengths, made on the masks' device in steps of fixed shape."""

import torch
from torch import Tensor

_BITS, _SIGN, _MORE = 5, 0x10, 0x20  # A character holds five bits of a signed number, and a flag.
_WORD, _ALL_SET = 8, 0x0101010101010101  # Eight booleans, read as one number.


def encode_runs(masks: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """A table with a row of characters for each of `room` runs, and where each mask's rows start and end.

    The last mask ends at `room` if the room was too little. `counts_text` reads a mask's rows.
    """
    pixels = masks.mT.flatten(1)
    count, length = pixels.shape
    ends = _run_ends(pixels, room)
    firsts = torch.searchsorted(ends, torch.arange(count + 1, device=ends.device) * (length + 1))

    ordinals = torch.arange(room, device=ends.device) - firsts[ends // (length + 1)]
    runs = torch.where(ordinals == 0, ends % (length + 1), ends - ends.roll(1))
    # From the fourth on, a run is stored as its difference from the last run of the same colour.
    numbers = torch.where(ordinals > 2, runs - runs.roll(2), runs)
    return _characters(numbers, length), torch.stack([firsts[:-1], firsts[1:]], dim=1)


def _run_ends(pixels: Tensor, room: int) -> Tensor:
    """A run ends wherever a pixel differs from the one before, and after a mask's last pixel.

    So each mask counts as one pixel longer. Spare room holds the place after the last mask.
    """
    count, length = pixels.shape
    # Few words hold an end, and only those are searched pixel by pixel.
    has_end = _words_with_an_end(pixels)
    words = torch.nonzero_static(has_end.flatten(), size=room, fill_value=has_end.numel())
    masks, starts = words // has_end.shape[1], words % has_end.shape[1] * _WORD
    places = starts + torch.arange(-1, _WORD, device=pixels.device)
    values = pixels[masks.clamp(max=count - 1), places.clamp(0, length - 1)] & (places >= 0)
    is_end = ((values[:, 1:] != values[:, :-1]) | (places[:, 1:] == length)) & (masks < count)

    found = torch.nonzero_static(is_end.flatten(), size=room)[:, 0]
    ends = (masks * (length + 1) + starts)[found // _WORD, 0] + found % _WORD
    return torch.where(found < 0, count * (length + 1), ends)


def _words_with_an_end(pixels: Tensor) -> Tensor:
    """Each mask's last word has what is left over after the whole ones, and the mask's own end."""
    count, whole = len(pixels), pixels.shape[1] // _WORD
    has_end = pixels.new_ones(count, whole + 1)
    if whole:
        pixels = pixels[:, : whole * _WORD]
        words = pixels.flatten().view(torch.int64).view(count, whole)
        any_set, any_clear = words != 0, words != _ALL_SET
        has_end[:, 0] = any_set[:, 0]
        before = pixels[:, _WORD - 1 : -1 : _WORD]
        torch.where(before, any_clear[:, 1:], any_set[:, 1:], out=has_end[:, 1:-1])
    return has_end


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
