"""Whether a runner is deterministic: the same input gives bit-identical outputs every time."""

import time
from dataclasses import dataclass

import torch

from helpers.runner import Runner, Tensors

_FEWEST_CALLS = 3


@dataclass(frozen=True)
class Repeatability:
    calls: int
    differing: int
    """The calls whose outputs were not, bit for bit, those of the first."""
    largest_difference: float
    """Infinite where a shape changed, or a value became or stopped being NaN or infinite."""


def repeat_calls(runner: Runner, inputs: Tensors, seconds: float = 1.0) -> Repeatability:
    """Call a runner on one input again and again. A fault of one call in a hundred needs many to show."""
    inputs = {name: tensor.to(runner.device) for name, tensor in inputs.items()}
    first = {name: tensor.clone() for name, tensor in runner(inputs).items()}
    calls, differences, end = 1, [], time.perf_counter() + seconds
    while calls < _FEWEST_CALLS or time.perf_counter() < end:
        changed = [(first[name], y) for name, y in runner(inputs).items() if not _same_bits(first[name], y)]
        calls += 1
        if changed:
            differences.append(max(_difference(*pair) for pair in changed))
    return Repeatability(calls, len(differences), max(differences, default=0.0))


def _same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    # As numbers, NaN would differ from itself.
    as_bytes = (tensor.contiguous().view(-1).view(torch.uint8) for tensor in (first, second))
    return first.shape == second.shape and torch.equal(*as_bytes)


def _difference(first: torch.Tensor, second: torch.Tensor) -> float:
    if first.shape != second.shape:
        return torch.inf
    alike = (first == second) | (first.isnan() & second.isnan())
    gaps = (first.double() - second.double()).abs().nan_to_num(torch.inf, torch.inf)
    return gaps.masked_fill(alike, 0).max().item()
