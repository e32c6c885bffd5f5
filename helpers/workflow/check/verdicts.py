"""The verdict on one backend's run."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from helpers.graphs.precision.bfloat16 import element_types
from helpers.measure import compare_outputs
from helpers.workflow.causes import Cause, known_cause
from helpers.workflow.check.candidate import Drift, Measured
from helpers.workflow.check.report import Run
from helpers.workflow.preparation.input_arrays import Arrays, as_tensors
from helpers.workflow.preparation.request import TOLERANCES

_OWN_PRECISIONS: dict[int, str] = {onnx.TensorProto.FLOAT16: "fp16", onnx.TensorProto.BFLOAT16: "bf16"}


def default_tolerance(model: onnx.ModelProto, precision: str) -> float:
    """A graph that comes in 16 bits rounds as one that is converted here does."""
    own = (_OWN_PRECISIONS.get(element, precision) for element in element_types(model))
    return max(TOLERANCES[name] for name in (precision, *own))


def judge_outputs(run: Run, expected: Sequence[Arrays], actual: Sequence[Arrays], tolerance: float) -> int:
    """Give the run each output's worst result. Return the number of the sample with the worst of all."""
    pairs = zip(map(as_tensors, expected), map(as_tensors, actual), strict=True)
    results = [compare_outputs(*pair, tolerance) for pair in pairs]
    run.parity = [max(column, key=lambda parity: parity.error) for column in zip(*results, strict=True)]
    run.status = "passed" if all(parity.passed for parity in run.parity) else "failed"
    if run.precision == "int8":
        comparable = (parity.output for parity in run.parity if not parity.problem)
        shares = {name: _top_changes(name, expected, actual) for name in comparable}
        run.top_changes = {name: share for name, share in shares.items() if share is not None}
    return int(np.argmax([max(parity.error for parity in row) for row in results]))


def judge_repeats(run: Run, measured: Measured) -> list[Cause]:
    run.repeatability, run.plain_calls = measured.repeatability, measured.plain_calls
    if not (repeats := measured.repeatability) or not repeats.differing:
        return []
    run.status = "failed"
    finding = (
        f"The same input gave different outputs in {repeats.differing} of {repeats.calls} calls, "
        f"by up to {repeats.largest_difference:.2g}."
    )
    return [known_cause("does-not-repeat", [], finding)]


def drift_cause(run: Run, drift: Drift | None, kept: Sequence[str]) -> Cause:
    where = f"On {run.backend} in {run.precision}"
    if drift is None:
        finding = f"{where}, an output is over the tolerance, yet no layer is wrong when each is stored."
        return known_cause("outputs-differ", [], finding)
    layer = drift.layer
    how = "gives an infinity or NaN" if math.isinf(layer.error) else f"is off by {layer.error:.1e}"
    finding = f"{where}, the first layer that goes wrong is {layer.node} ({layer.operator}). It {how}"
    finding += f", and its values reach {layer.peak:.3g} in the reference."
    if run.precision == "fp32" or not drift.to_keep:
        return known_cause("outputs-differ", [layer.node], finding)
    return known_cause("layer-drifts", [layer.node], finding, ["--keep-fp32", *kept, *drift.to_keep])


def _top_changes(name: str, expected: Sequence[Arrays], actual: Sequence[Arrays]) -> float | None:
    """The share of an output's rows whose largest value has moved to another place."""
    pairs = [(a[name], b[name]) for a, b in zip(expected, actual, strict=True) if a[name].size]
    if not pairs or any(a.dtype.kind != "f" or a.ndim not in (2, 3) or a.shape[-1] < 2 for a, _ in pairs):
        return None
    return float(np.concatenate([(a.argmax(-1) != b.argmax(-1)).ravel() for a, b in pairs]).mean())
