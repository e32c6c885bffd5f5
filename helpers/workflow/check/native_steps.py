"""The steps that run native code on the user's model. Each is called in the worker's process."""

import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import onnx
import torch

from helpers.backends import open_plan, open_provider, open_runner
from helpers.engines import EngineRunner, ShapeRange, build_plan, tensorrt_name
from helpers.engines.building import for_tensorrt
from helpers.engines.refusals import Parse, parse_fully
from helpers.graphs.io.loading import open_model
from helpers.graphs.io.nodes import name_nodes
from helpers.graphs.precision.half import editable_copy
from helpers.graphs.precision.overflow import Watched
from helpers.measure import Timing, time_calls
from helpers.measure.drift import LayerDrift, compare_layers, first_bad_layer
from helpers.measure.repeatability import Repeatability, repeat_calls
from helpers.runner import Runner
from helpers.sessions import SessionRunner
from helpers.workflow.preparation.samples import Arrays, as_tensors

_TIMING_BUDGET_MS = 2000
_REPEAT_SECONDS = 1.5


@dataclass(frozen=True)
class Recipe:
    """A model file, and how to convert it."""

    model: Path
    precision: str = "fp32"
    keep_fp32: tuple[str, ...] = ()
    calibration: Sequence[Arrays] = field(default=(), compare=False)
    identity: uuid.UUID = field(default_factory=uuid.uuid4)


class Measured(NamedTuple):
    outputs: list[Arrays]
    timing: Timing
    repeatability: Repeatability | None = None
    plain_calls: Repeatability | None = None
    left_out: Sequence[str] = ()


class Drift(NamedTuple):
    layer: LayerDrift
    to_keep: list[str]


def convert(recipe: Recipe) -> None:
    _converted(recipe)


def parse(recipe: Recipe) -> tuple[str, Parse]:
    return tensorrt_name(), parse_fully(_converted(recipe))


def build(recipe: Recipe, shapes: Mapping[str, ShapeRange], plan: Path) -> int:
    return plan.write_bytes(build_plan(_converted(recipe), shapes=shapes))


def run_engine(plan: Path, samples: Sequence[Arrays]) -> Measured:
    engine = open_plan(plan)
    outputs, timing, *_ = _run(engine, samples)
    feed = as_tensors(samples[0])
    # Its owner's own program may not replay it.
    plain = (
        repeat_calls(EngineRunner(plan, replay=False), feed, _REPEAT_SECONDS / 2) if engine.replays else None
    )
    return Measured(outputs, timing, repeat_calls(engine, feed, _REPEAT_SECONDS), plain)


def run_session(recipe: Recipe, backend: str, samples: Sequence[Arrays]) -> Measured:
    return _run(open_runner(_converted(recipe), backend), samples)


def run_provider(recipe: Recipe, shapes: Mapping[str, ShapeRange], samples: Sequence[Arrays]) -> Measured:
    runner = open_provider(_converted(recipe), shapes)
    return _run(runner, samples)._replace(left_out=runner.left_out)


def watch(model: Path, samples: Sequence[Arrays]) -> tuple[dict[str, float], str]:
    """From a run in FP32: the nodes that would overflow in FP16, and the first node that makes a NaN."""
    watched = Watched(open_model(model))
    runner = SessionRunner(watched.model)
    rows = torch.stack([runner(as_tensors(sample))[runner.output_names[-1]] for sample in samples])
    peaks = dict(zip(watched.tensors, rows.amax(0).tolist(), strict=True))
    return watched.overflowing(peaks), watched.first_nan(peaks)


def find_drift(recipe: Recipe, backend: str, sample: Arrays, tolerance: float) -> Drift | None:
    layers = compare_layers(open_model(recipe.model), _converted(recipe), as_tensors(sample), backend=backend)
    # A layer's error is a norm, which can stay under a tolerance that the largest difference is over.
    worst = max((layer.error for layer in layers if math.isfinite(layer.error)), default=0.0)
    layer = first_bad_layer(layers, min(tolerance, max(worst / 2, tolerance / 10)))
    return layer and Drift(layer, _with_feeders(recipe, layer.node))


def _with_feeders(recipe: Recipe, name: str) -> list[str]:
    """A node may only show rounding that came before it. Kept nodes are passed, to those that feed them."""
    nodes = [next(node for node in editable_copy(open_model(recipe.model)).graph if node.name == name)]
    for node in nodes:
        if node is nodes[0] or node.name in recipe.keep_fp32:
            nodes += [n for n in node.predecessors() if n.op_type != "Constant" and n not in nodes]
    return [node.name for node in nodes if node.name and node.name not in recipe.keep_fp32]


@lru_cache(maxsize=1)
def _converted(recipe: Recipe) -> onnx.ModelProto:
    calibration = map(as_tensors, recipe.calibration)
    model = for_tensorrt(open_model(recipe.model), recipe.precision, recipe.keep_fp32, calibration)
    name_nodes(model)  # A converter adds nodes.
    return model


def _run(runner: Runner, samples: Sequence[Arrays]) -> Measured:
    """The outputs for each sample, and the time that the first takes with its inputs on the device."""
    outputs: list[Arrays] = []
    for sample in samples:
        results = runner(as_tensors(sample)).items()
        outputs.append({k: (y.float() if y.dtype == torch.bfloat16 else y).cpu().numpy() for k, y in results})
    feed = as_tensors(samples[0], runner.device)
    estimate_ms = time_calls(lambda: runner(feed), warmup=1, runs=1).median_ms
    runs = min(max(int(_TIMING_BUDGET_MS / estimate_ms), 3), 100)
    return Measured(outputs, time_calls(lambda: runner(feed), warmup=runs // 5, runs=runs))
