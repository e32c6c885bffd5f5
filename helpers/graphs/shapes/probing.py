"""Trying a graph at chosen sizes of its dynamic dimensions, by tracing it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from helpers.graphs.io.editing import real_inputs
from helpers.graphs.io.tensor_specs import InputShapes, TensorSpec, batch_labels, named_sizes, value_spec
from helpers.graphs.shapes.formulas import evaluate, meaning
from helpers.graphs.shapes.tracing import Trace

Sizes = Mapping[str, int]
"""The size of each dynamic dimension, by its label."""


class Failure(NamedTuple):
    node: ir.Node
    text: str
    trace: Trace
    """If `node` is not among its `broken` ones, it runs, and makes an output of an undeclared shape."""


class ShapeProbe:
    """`shapes` are those of any of the inputs. `sizes` has their dimensions, and a guess for the others."""

    def __init__(self, model: ir.Model, shapes: InputShapes) -> None:
        self._model = model
        self.inputs = {value: value_spec(value) for value in real_inputs(model.graph)}
        specs = list(self.inputs.values())
        guesses = {label: spec.guess_size(axis) for spec in specs for axis, label in spec.labels.items()}
        self.sizes = guesses | named_sizes(specs, shapes)
        named = batch_labels(specs)
        # Inputs may call one batch by different names.
        others = (
            spec.labels[0] for spec in specs if 0 in spec.labels and not {*named} & {*spec.labels.values()}
        )
        self.batch = named + [label for label in others if self.sizes[label] == self.sizes[named[0]]]

    def trace(self, changes: Sizes) -> Trace:
        """At `sizes`, but for these changes."""
        sizes = self.sizes | dict(changes)
        return Trace(self._model, {value: spec.shape_at(sizes) for value, spec in self.inputs.items()})

    def failure(self, changes: Sizes) -> Failure | None:
        """A node that cannot run, or an output that breaks its declared rank, a fixed size or the batch."""
        sizes, trace = self.sizes | dict(changes), self.trace(changes)
        at = "At " + shapes_text({spec.name: spec.shape_at(sizes) or () for spec in self.inputs.values()})
        if node := trace.first_broken():
            return Failure(node, f"{at}, {node.name} ({node.op_type}) is given {_given(node, trace)}.", trace)
        batch = {label: sizes[label] for label in self.batch}
        for value in self._model.graph.outputs:
            spec, dims, maker = value_spec(value), trace[value].dims, value.producer()
            if dims is not None and maker and mismatched_axes(spec, dims, batch):
                text = f"{at}, output {spec.name} is {list(dims)}, not {spec.shape_text}."
                return Failure(maker, text, trace)
        return None


def mismatched_axes(spec: TensorSpec, dims: Sequence[int | str | None], sizes: Sizes) -> list[int]:
    """The axes at which an output differs from its declared shape: all of them, if the rank differs."""
    if not spec.shape:  # Some tools write a scalar's shape for an unknown one.
        return []
    if len(spec.shape) != len(dims):
        return list(range(len(spec.shape)))
    declared = (d if isinstance(d, int) else evaluate(meaning(d, sizes), sizes) for d in spec.shape)
    return [a for a, size in enumerate(declared) if isinstance(dims[a], int) and size not in (None, dims[a])]


def shapes_text(shapes: InputShapes) -> str:
    shown = [f"{name} {list(shape)}" for name, shape in shapes.items()]
    return ", ".join(shown[:3]) + (", ..." if shown[3:] else "")


def _given(node: ir.Node, trace: Trace) -> str:
    shapes = [str(list(trace[value].dims or ())) for value in node.inputs[:4] if value is not None]
    if node.op_type == "Reshape" and (target := trace[node.inputs[-1]].content) is not None:
        return f"{shapes[0]} to make {target.tolist()}"
    return " and ".join(shapes)
