"""Whether a fixed model still computes what the original did, on ONNX Runtime's CPU provider."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from helpers.engines import ShapeRange
from helpers.errors import LabError
from helpers.graphs.io.loading import open_model
from helpers.graphs.io.tensor_specs import input_specs
from helpers.graphs.passes.fault import BakedBatch, Fault, Padding
from helpers.measure.parity import Parity, compare_outputs
from helpers.sessions import SessionRunner
from helpers.workflow.isolation import Worker
from helpers.workflow.preparation.input_arrays import Arrays, run_on
from helpers.workflow.preparation.request import Request
from helpers.workflow.preparation.samples import usual_sample

_PIECES = 3


@dataclass(frozen=True)
class Comparison:
    verdict: Literal["same", "different", "no-reference", "does-not-run"]
    message: str


def compare_models(
    worker: Worker, original: Path, fixed: Request, faults: Sequence[Fault], tolerance: float
) -> Comparison:
    if fixed.obstacle:
        return Comparison("no-reference", f"No. {fixed.obstacle}")
    baked = next((fault.baked_batch for fault in faults if fault.baked_batch), None)
    padding = {name: entry for fault in faults for name, entry in fault.padding.items()}
    if baked:
        items = fixed.batches[0] if fixed.batches else _random_items(fixed, baked)
        pieces = [_cut(items, baked, [n]) for n in range(_PIECES)]
        whole = [_cut(items, baked, range(_PIECES))]
    else:
        pieces, whole = fixed.batches or fixed.samples, []

    expected: list[Arrays] = []
    try:
        expected = worker.call(run_on_cpu, original.absolute(), pieces)
    except LabError as error:
        obstacle = " ".join(str(error).split())
    try:
        actual = worker.call(run_on_cpu, fixed.path, [*pieces, *whole])
    except LabError as error:
        if expected:
            return Comparison("different", f"The original runs, and the fixed model does not. {error}")
        return Comparison("does-not-run", f"No: neither the original nor the fixed model runs. {error}")
    if not expected:
        return Comparison("no-reference", f"No: the fixed model runs, but the original does not. {obstacle}")

    pairs = zip(expected, actual, strict=False)
    results = [parity for pair in pairs for parity in _parities(*pair, padding, tolerance)]
    how = "your inputs" if fixed.batches else "random inputs"
    if baked:
        results += _parities(*_joined(expected, actual[-1], padding), {}, tolerance)
        how += f", also a batch of {_PIECES * baked.size} against {_PIECES} batches of {baked.size}"
    worst = max(results, key=lambda parity: (not parity.passed, parity.error))
    if not worst.passed:
        detail = worst.problem or f"an error of {worst.error:.2g}, where {tolerance:g} is allowed"
        message = f"The output {worst.output!r} DIFFERS from the original's on {how}: {detail}."
        return Comparison("different", message)
    message = f"It matches the original on ONNX Runtime's CPU provider, on {how}."
    message += f" Largest error: {worst.error:.2g}."
    counts = [outputs[entry.count_output].item() for outputs in actual for entry in padding.values()]
    if counts and not any(counts):
        message += " But no box was kept, so that shows little: give real data with --inputs."
    return Comparison("same", message)


def run_on_cpu(model: Path, samples: Sequence[Arrays]) -> list[Arrays]:
    """Each array is given the type that this model takes, since one of the two may take float64."""
    runner, types = SessionRunner(model), {spec.name: spec.type for spec in input_specs(open_model(model))}
    return run_on(runner, ({name: x.astype(types[name]) for name, x in sample.items()} for sample in samples))


def _random_items(request: Request, baked: BakedBatch) -> Arrays:
    """Enough for each piece to have items of its own."""
    profile = dict(request.profile)
    for name, axis in baked.axes.items():
        shape = (*profile[name].opt[:axis], baked.size * _PIECES, *profile[name].opt[axis + 1 :])
        profile[name] = ShapeRange(shape, shape, shape)
    return usual_sample(request.inputs, profile)


def _cut(sample: Arrays, baked: BakedBatch, pieces: Sequence[int]) -> Arrays:
    """These batches of the baked size, as one. The items start again if the sample runs out."""
    items = [piece * baked.size + item for piece in pieces for item in range(baked.size)]
    batched = {name: sample[name].take(items, axis, mode="wrap") for name, axis in baked.axes.items()}
    return {**sample, **batched}


def _joined(pieces: Sequence[Arrays], whole: Arrays, padding: Mapping[str, Padding]) -> tuple[Arrays, Arrays]:
    """The pieces' outputs put together, beside the whole batch's, for each output that has a batch."""
    joined = {}
    for name, first in pieces[0].items():
        sizes = zip(first.shape, whole[name].shape, strict=False)
        grown = [axis for axis, (a, b) in enumerate(sizes) if a != b]
        if grown and name not in padding:
            joined[name] = np.concatenate([piece[name] for piece in pieces], grown[0])
    return joined, whole


def _parities(
    expected: Arrays, actual: Arrays, padding: Mapping[str, Padding], tolerance: float
) -> Iterator[Parity]:
    for name, reference in expected.items():
        candidate, allowed = actual[name], tolerance
        if name in padding:
            real = min(actual[padding[name].count_output].item(), candidate.shape[padding[name].axis])
            candidate = candidate.take(range(real), padding[name].axis)
            allowed = tolerance if reference.dtype.kind == "f" else 0  # One wrong box is one too many.
        if np.array_equal(np.isnan(reference), np.isnan(candidate)):  # Such NaN are not from the rewrite.
            reference, candidate = (np.where(np.isnan(a), a.dtype.type(), a) for a in (reference, candidate))
        yield from compare_outputs({name: torch.tensor(reference)}, {name: torch.tensor(candidate)}, allowed)
