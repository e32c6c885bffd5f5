"""From a file and its options to a profile. Native code can crash, so a worker's process calls these."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from helpers.engines.building import for_tensorrt
from helpers.engines.shapes import ShapeRange, Shapes, shape_option
from helpers.errors import InputError, LabError
from helpers.graphs.io.nodes import all_nodes, name_nodes
from helpers.graphs.io.tensor_specs import TensorSpec, output_specs
from helpers.workflow.check.declared_shapes import better_guesses
from helpers.workflow.preparation.request import read_request
from helpers.workflow.preparation.samples import (
    Arrays,
    as_tensors,
    choose_shapes,
    make_samples,
    named_arrays,
    obstacle_to_running,
    read_arrays,
)
from helpers.workflow.profile.layer_times import Profile
from helpers.workflow.profile.on_ort import profile_session
from helpers.workflow.profile.on_tensorrt import ProfiledEngine, build_detailed

Inputs = Arrays | Path | None


def profile_onnx(
    path: Path, backend: str, precision: str, keep_fp32: Sequence[str], shapes: Shapes, inputs: Inputs
) -> Profile:
    request = read_request(path, precision, shapes, inputs)
    if obstacle := obstacle_to_running(request.specs, output_specs(request.model), inputs is None):
        raise InputError(obstacle)
    ranges = request.profile
    if request.guessed and any(len(spec.labels) > 1 for spec in request.specs):
        with suppress(LabError):
            ranges = ranges | better_guesses(path, ranges, request.guessed)
    sample = request.batches[0] if request.batches else _made_up(request.specs, ranges)
    own_nodes = {node.name for node in all_nodes(request.model.graph)}
    model = for_tensorrt(request.model, precision, keep_fp32, map(as_tensors, request.batches))
    name_nodes(model)  # A converter adds nodes.
    if backend == "tensorrt":
        built = build_detailed(model, ranges, sample)
        profile = ProfiledEngine(built.plan).profile(sample, built.layers)
    else:
        profile = profile_session(model, sample)
        if precision in ("fp16", "bf16"):
            profile.notes.append(f"A CPU computes most of {precision} in FP32, so this says little of a GPU.")
    profile.precision = precision
    profile.layers = [
        replace(layer, nodes=layer.nodes and [name for name in layer.nodes if name in own_nodes])
        for layer in profile.layers
    ]
    if request.guessed:
        profile.notes.append(f"Sizes were guessed for {', '.join(request.guessed)}. Set them with --shape.")
    return profile


def profile_plan(path: Path, shapes: Shapes, inputs: Inputs) -> Profile:
    engine = ProfiledEngine(path)
    profile = engine.profile(sample_for_engine(engine.specs(), engine.ranges(), shapes, inputs))
    if all(layer.nodes is None for layer in profile.layers):
        profile.notes.append(
            "This plan does not name its ONNX nodes. Profile its ONNX file, or build it with detailed "
            "profiling verbosity (trtexec --profilingVerbosity=detailed)."
        )
    if (count := engine.engine.num_optimization_profiles) > 1:
        profile.notes.append(f"This is the first of its {count} optimization profiles.")
    return profile


def sample_for_engine(
    specs: Sequence[TensorSpec], built_for: Shapes, shapes: Shapes, inputs: Inputs
) -> Arrays:
    """The user's arrays, or values at the OPT shapes: those that were given, or else the engine's own."""
    choose_shapes(specs, shapes, None)  # It refuses a name or a shape that the engine does not have.
    for name in shapes.keys() & built_for.keys():
        low, _, high = built_for[name]
        if not all(a <= size <= b for a, size, b in zip(low, shapes[name].opt, high, strict=False)):
            takes = shape_option(name, built_for[name])
            raise InputError(f"The engine takes {takes}, and {shapes[name].opt} is outside that.")
    if inputs is None:
        return _made_up(specs, {**built_for, **shapes})
    arrays = named_arrays(specs, inputs if isinstance(inputs, Mapping) else read_arrays(inputs))
    choose_shapes(specs, built_for, arrays)
    return arrays


def _made_up(specs: Sequence[TensorSpec], ranges: Shapes) -> Arrays:
    return make_samples(specs, {name: ShapeRange(*[ends.opt] * 3) for name, ends in ranges.items()})[0]
