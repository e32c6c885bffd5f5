"""Convolution weights in few bits: rounded to whole steps, then Huffman coded."""

import zlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from helpers.solov2.model.head import reads_coordinates

_SCALE, _DEFLATED = ".scale", ".deflated"
# Small layers take little room, and a ResNet magnifies the errors of its first ones.
# The coordinates' weights are so large that steps which fit them would erase their neighbours.
_FEWEST_ROUNDED = 40_000


def compacted(
    tensors: dict[str, Tensor], coarseness: float, rounded: Callable[[str, Tensor], Tensor] | None = None
) -> dict[str, Tensor]:
    """`rounded` gets a weight's name and its values in steps, and returns whole ones that fit int8."""
    stored = {}
    for name, tensor in tensors.items():
        if tensor.ndim != 4:
            stored[name] = tensor
        elif tensor.numel() < _FEWEST_ROUNDED or reads_coordinates(tensor):
            stored[name] = tensor.half()
        else:
            step = _step(tensor, coarseness)
            levels = rounded(name, tensor / step) if rounded else (tensor / step).round()
            stored[name + _SCALE], stored[name + _DEFLATED] = step, _deflate(levels.char())
    return stored


def expanded(stored: dict[str, Tensor], like: dict[str, Tensor]) -> dict[str, Tensor]:
    """Undo `compacted`, taking the shapes from `like`. Versions 1 and 2 of the file did not deflate."""
    tensors = dict(stored)
    for name, example in like.items():
        if name + _DEFLATED in tensors:
            data = zlib.decompressobj().decompress(
                tensors.pop(name + _DEFLATED).numpy().data, example.numel()
            )
            tensors[name] = torch.tensor(np.frombuffer(data, np.int8)).view_as(example)
        if name + _SCALE in tensors:
            tensors[name] = tensors[name] * tensors.pop(name + _SCALE)
    return tensors


def _step(weight: Tensor, coarseness: float) -> Tensor:
    """For each output channel. A large layer gets larger steps, since there they save the most."""
    finest = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / 127
    typical = weight.square().mean((1, 2, 3), keepdim=True).sqrt()
    return finest.maximum(coarseness * typical * (weight.numel() / 1e6) ** 0.5)


def _deflate(levels: Tensor) -> Tensor:
    coder = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)  # Weights hold no repeats to look for.
    return torch.tensor(np.frombuffer(coder.compress(levels.numpy().tobytes()) + coder.flush(), np.uint8))
