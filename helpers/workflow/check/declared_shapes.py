"""Holding a model to the shapes that it declares. This runs in the worker's process."""

from collections.abc import Collection, Sequence
from pathlib import Path

import onnx

from helpers.engines.profiles import is_cache
from helpers.graphs.io.editing import to_ir
from helpers.graphs.io.loading import open_model
from helpers.graphs.io.tensor_specs import (
    InputShapes,
    TensorSpec,
    batch_labels,
    input_specs,
    named_like_batch,
    named_sizes,
    output_specs,
)
from helpers.graphs.passes.dimensions.baked_batch import fix_baked_batch
from helpers.graphs.passes.registry import find_faults
from helpers.graphs.shapes.probing import ShapeProbe, mismatched_axes, shapes_text
from helpers.workflow.causes import Cause, fault_cause, known_cause

Call = tuple[InputShapes, InputShapes]
"""The shapes of one call's inputs, and of its outputs."""


def judge_shapes(path: Path, calls: Sequence[Call], chosen: Collection[str]) -> tuple[list[Cause], list[str]]:
    """The declarations that are broken, and remarks on untidy ones. The user set the `chosen` labels."""
    model = open_model(path)
    specs, remarks = input_specs(model), []
    causes = _emptiness(specs, calls) or _untried_batch(model, calls[0][0], chosen)
    for spec in output_specs(model):
        if not causes and all(0 in outputs[spec.name] for _, outputs in calls):
            remarks.append(f"Output {spec.name} was always empty, so its values are unchecked.")
        for inputs, outputs in calls:
            actual = tuple(outputs[spec.name])
            if axes := mismatched_axes(spec, actual, named_sizes(specs, inputs)):
                text = f"At {shapes_text(inputs)}, output {spec.name} is {list(actual)}"
                text += f", where the model declares {spec.shape_text}."
                by_name = set(axes) <= spec.labels.keys() and len(actual) == len(spec.shape or ())
                loose = by_name and {spec.labels[axis] for axis in axes}.isdisjoint(batch_labels(specs))
                if loose and not _holds_elsewhere(model, inputs, spec, actual):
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


def _untried_batch(model: onnx.ModelProto, shapes: InputShapes, chosen: Collection[str]) -> list[Cause]:
    """With no range given, the model must take any batch size, and one size does not test that."""
    specs = input_specs(model)
    labels, sizes = batch_labels(specs), named_sizes(specs, shapes)
    if not labels or not set(labels).isdisjoint(chosen):
        return []
    sizes |= {label: 2 * sizes[label] for label in labels}
    doubled = {spec.name: spec.shape_at(sizes) or () for spec in specs}
    faults = (f for f in find_faults(model, [doubled], [fix_baked_batch]) if f.breaks_engine)
    # A first axis need not be a batch.
    return [fault_cause(fault) for fault in faults if fault.change or named_like_batch(labels[0])]


def _holds_elsewhere(model: onnx.ModelProto, inputs: InputShapes, spec: TensorSpec, actual: tuple) -> bool:
    """Whether an output that breaks the names in its shape keeps to them at inputs of its own size.

    If not, the names were never meant: exporters let `height` stand for an image's and a feature map's.
    """
    graph = to_ir(model)
    trace = ShapeProbe(graph, inputs).trace({label: actual[axis] for axis, label in spec.labels.items()})
    output = next(value for value in graph.graph.outputs if value.name == spec.name)
    return not trace.first_broken() and trace[output].shape == actual
