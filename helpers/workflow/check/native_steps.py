"""The steps that run native code on the user's model. Each is called in the worker's process."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from helpers.backends import open_plan, open_provider, open_runner
from helpers.engines import EngineRunner, ShapeRange, build_plan, tensorrt_name
from helpers.engines.refusals import Parse, parse_fully
from helpers.graphs.io.editing import typed_copy
from helpers.graphs.io.loading import open_model
from helpers.measure import Timing
from helpers.measure.drift import LayerDrift, compare_layers, first_bad_layer
from helpers.measure.repeatability import Repeatability, repeat_calls
from helpers.runner import Runner
from helpers.workflow.pacing import time_briefly
from helpers.workflow.preparation.arrays import Arrays, as_tensors, run_on
from helpers.workflow.preparation.steps import Recipe, converted

_TIMING_SECONDS = 2
_REPEAT_SECONDS = 1.5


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
    converted(recipe)


def parse(recipe: Recipe) -> tuple[str, Parse]:
    return tensorrt_name(), parse_fully(converted(recipe))


def build(recipe: Recipe, shapes: Mapping[str, ShapeRange], plan: Path) -> int:
    return plan.write_bytes(build_plan(converted(recipe), shapes=shapes))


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
    return _run(open_runner(converted(recipe), backend), samples)


def run_provider(recipe: Recipe, shapes: Mapping[str, ShapeRange], samples: Sequence[Arrays]) -> Measured:
    runner = open_provider(converted(recipe), shapes)
    return _run(runner, samples)._replace(left_out=runner.left_out)


def find_drift(recipe: Recipe, backend: str, sample: Arrays, tolerance: float) -> Drift | None:
    layers = compare_layers(open_model(recipe.model), converted(recipe), as_tensors(sample), backend=backend)
    # A layer's error is a norm, which can stay under a tolerance that the largest difference is over.
    worst = max((layer.error for layer in layers if math.isfinite(layer.error)), default=0.0)
    layer = first_bad_layer(layers, min(tolerance, max(worst / 2, tolerance / 10)))
    return layer and Drift(layer, _with_feeders(recipe, layer.node))


def _with_feeders(recipe: Recipe, name: str) -> list[str]:
    """A node may only show rounding that came before it. Kept nodes are passed, to those that feed them."""
    nodes = [next(node for node in typed_copy(open_model(recipe.model)).graph if node.name == name)]
    for node in nodes:
        if node is nodes[0] or node.name in recipe.keep_fp32:
            nodes += [n for n in node.predecessors() if n.op_type != "Constant" and n not in nodes]
    return [node.name for node in nodes if node.name and node.name not in recipe.keep_fp32]


def _run(runner: Runner, samples: Sequence[Arrays]) -> Measured:
    """The outputs for each sample, and the time that the first takes with its inputs on the device."""
    outputs, feed = run_on(runner, samples), as_tensors(samples[0], runner.device)
    runner(feed)  # Its shape may not be the last sample's.
    return Measured(outputs, time_briefly(lambda: runner(feed), _TIMING_SECONDS))
