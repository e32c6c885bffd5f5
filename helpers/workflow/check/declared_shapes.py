"""Holding a model to the shapes that it declares. These run in the worker's process."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import onnx

from helpers.engines.profiles import is_cache, shapes_at_ends
from helpers.engines.shapes import ShapeRange, Shapes
from helpers.graphs.io.loading import open_model
from helpers.graphs.io.tensor_specs import TensorSpec, batch_labels, input_specs, named_sizes, output_specs
from helpers.graphs.passes import find_faults
from helpers.graphs.shapes.faults import (
    departures,
    find_baked_batch,
    find_shape_fault,
    holds_elsewhere,
    shapes_text,
)
from helpers.workflow.causes import Cause, known_cause, working_ranges

ByName = Mapping[str, tuple[int, ...]]
Call = tuple[ByName, ByName]
"""The shapes of one call's inputs, and of its outputs."""


def better_guesses(path: Path, profile: Shapes, guessed: Collection[str]) -> dict[str, ShapeRange]:
    """New ranges, where a guessed size is not a multiple of the model's stride."""
    model = open_model(path)
    specs = input_specs(model)
    fault = find_shape_fault(model, shapes_at_ends(specs, profile))
    return working_ranges(fault, specs, profile) if fault and set() < {*fault.multiples} <= {*guessed} else {}


def judge_shapes(path: Path, calls: Sequence[Call], chosen: Collection[str]) -> tuple[list[Cause], list[str]]:
    """The promises that are broken, and remarks on what is only untidy. The user set the `chosen` labels."""
    model = open_model(path)
    specs, remarks = input_specs(model), []
    causes = _emptiness(specs, calls) or _untried_batch(model, calls[0][0], chosen)
    for spec in output_specs(model):
        if not causes and all(0 in outputs[spec.name] for _, outputs in calls):
            remarks.append(f"Output {spec.name} was always empty, so its values are unchecked.")
        for inputs, outputs in calls:
            sizes, actual = named_sizes(specs, inputs), outputs[spec.name]
            if axes := departures(spec, actual, sizes):
                text = f"At {shapes_text(inputs)}, output {spec.name} is {list(actual)}"
                text += f", where the model declares {spec.shape_text}."
                by_name = set(axes) <= spec.labels.keys() and len(actual) == len(spec.shape or ())
                loose = by_name and {spec.labels[axis] for axis in axes}.isdisjoint(batch_labels(specs))
                if loose and not holds_elsewhere(model, inputs, spec, actual):
                    remarks.append(f"{text} Give that dimension a name of its own when you export.")
                else:
                    makers = [node.name for node in model.graph.node if spec.name in node.output]
                    causes.append(known_cause("output-shape", makers or [spec.name], text))
                break
    return causes, remarks


def _emptiness(specs: Sequence[TensorSpec], calls: Sequence[Call]) -> list[Cause]:
    fed = (spec for spec in specs if not is_cache(spec) or 0 in (spec.shape or ()))
    empty = [spec.name for spec in fed if all(0 in inputs[spec.name] for inputs, _ in calls)]
    if not empty and all(0 in shape for _, outputs in calls for shape in outputs.values()):
        empty = list(calls[0][1])
    finding = f"In every run, {', '.join(empty)} held no values. A check on empty tensors proves nothing."
    return [known_cause("empty-tensors", empty, finding)] if empty else []


def _untried_batch(model: onnx.ModelProto, shapes: ByName, chosen: Collection[str]) -> list[Cause]:
    """With no range given, the declaration is the promise, and one batch size does not test it."""
    specs = input_specs(model)
    labels = batch_labels(specs)
    if not labels or not set(labels).isdisjoint(chosen):
        return []
    doubled = {
        spec.name: tuple(
            n * (1 + (spec.labels.get(axis) in labels)) for axis, n in enumerate(shapes[spec.name])
        )
        for spec in specs
    }
    fault = find_baked_batch(model, [doubled])
    # A first axis need not be a batch.
    if fault and ("batch" in labels[0].lower() or any(f.baked_batch for f in find_faults(model, shapes))):
        return [known_cause(fault.kind, [fault.node], fault.finding)]
    return []
