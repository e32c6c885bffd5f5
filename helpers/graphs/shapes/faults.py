"""Why a graph does not work at some input shapes, though it declares that it takes them.

Each reason is proved by experiment: the trouble must go away at the shapes that the reason allows.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import onnx
import onnx.inliner

from helpers.graphs.io.nodes import ancestors
from helpers.graphs.io.tensor_specs import TensorSpec, batch_labels, input_specs, named_sizes, output_specs
from helpers.graphs.shapes.dimensions import evaluate, meaning
from helpers.graphs.shapes.proto_tracing import Shape, Trace, trace_shapes

InputShapes = Mapping[str, Shape]
_STRIDES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 24, 28, 32, 48, 56, 64, 128, 256)


class ShapeFault(NamedTuple):
    kind: str
    """Its entry in the catalogue of `explain`."""
    node: str
    finding: str
    multiples: Mapping[str, int] = {}
    """By label, what each dimension must be a multiple of."""
    sizes: Mapping[str, int] = {}
    """By label, sizes at which the graph works."""


class _Trouble(NamedTuple):
    node: onnx.NodeProto
    text: str
    trace: Trace


def find_baked_batch(model: onnx.ModelProto, ends: Sequence[InputShapes]) -> ShapeFault | None:
    """A batch size that the graph holds as a constant, and which one of these sets of shapes departs from."""
    graph = _Experiment(model)
    return next(filter(None, map(graph.baked_batch, ends)), None) if graph.batch else None


def find_shape_fault(model: onnx.ModelProto, ends: Sequence[InputShapes]) -> ShapeFault | None:
    graph = _Experiment(model)
    for shapes in ends:
        if trouble := graph.trouble(shapes):
            if fault := graph.baked_batch(shapes) or graph.stride(shapes, trouble):
                return fault
            if trouble.trace.stopped_at:
                kind = "baked-size" if trouble.node.op_type == "Reshape" else "shapes-disagree"
                finding = f"Sizes do not fit in the graph: {trouble.text}"
                return ShapeFault(
                    kind, trouble.node.name, finding, sizes=graph.working_sizes(shapes, trouble)
                )
    return None


def holds_elsewhere(model: onnx.ModelProto, shapes: InputShapes, output: TensorSpec, actual: Shape) -> bool:
    """Whether an output that departs from the names in its shape keeps to them at inputs of its own size.

    If not, the names were never meant: exporters let `height` stand for an image's and a feature map's.
    """
    sizes = {label: actual[axis] for axis, label in output.labels.items()}
    graph = _Experiment(model)
    return graph.trace(graph.resized(shapes, sizes)).shapes.get(output.name) == actual


def departures(spec: TensorSpec, shape: Shape, sizes: Mapping[str, int]) -> list[int]:
    """The axes at which an output departs from its declared shape: all of them, if the rank differs."""
    if not spec.shape:  # Some tools write a scalar's shape for an unknown one.
        return []
    if len(spec.shape) != len(shape):
        return list(range(len(spec.shape)))
    declared = (d if isinstance(d, int) else evaluate(meaning(d, sizes), sizes) for d in spec.shape)
    return [axis for axis, size in enumerate(declared) if size not in (None, shape[axis])]


def shapes_text(shapes: InputShapes) -> str:
    shown = [f"{name} {list(shape)}" for name, shape in shapes.items()]
    return ", ".join(shown[:3]) + (", ..." if shown[3:] else "")


class _Experiment:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = onnx.inliner.inline_local_functions(model) if model.functions else model
        self._inputs, self._outputs = input_specs(model), output_specs(model)
        self._makers = {name: node for node in self._model.graph.node for name in node.output}
        self._traces: dict[tuple[Shape, ...], Trace] = {}
        self.batch = batch_labels(self._inputs)

    def trace(self, shapes: InputShapes) -> Trace:
        key = tuple(shapes.values())
        if key not in self._traces:
            self._traces[key] = trace_shapes(self._model, shapes)
        return self._traces[key]

    def trouble(self, shapes: InputShapes) -> _Trouble | None:
        """A node that cannot run, or an output that breaks its rank, a fixed size or the batch."""
        trace, at = self.trace(shapes), f"at {shapes_text(shapes)}"
        if node := trace.stopped_at:
            given = " and ".join(str(list(trace.shapes[name])) for name in node.input[:4] if name)
            if node.op_type == "Reshape" and node.input[-1] in trace.values:
                given = f"{list(trace.shapes[node.input[0]])} to make {trace.values[node.input[-1]].tolist()}"
            return _Trouble(node, f"{at}, {node.name} ({node.op_type}) is given {given}.", trace)
        sizes = {k: n for k, n in named_sizes(self._inputs, shapes).items() if k in self.batch}
        for spec in self._outputs:
            shape = trace.shapes.get(spec.name)
            if shape is not None and spec.name in self._makers and departures(spec, shape, sizes):
                text = f"{at}, output {spec.name} is {list(shape)}, not {spec.shape_text}."
                return _Trouble(self._makers[spec.name], text, trace)
        return None

    def baked_batch(self, shapes: InputShapes) -> ShapeFault | None:
        trouble = self.trouble(shapes) if self.batch else None
        if trouble is None:
            return None
        batch, trace = named_sizes(self._inputs, shapes)[self.batch[0]], trouble.trace
        suspects = {}
        for node in ancestors(self._model.graph, trouble.node):
            target = trace.values.get(node.input[-1]) if node.op_type == "Reshape" else None
            if target is not None and target.ndim == 1 and target.size:
                carries_batch = trace.shapes.get(node.input[0], ())[:1] == (batch,)
                if 0 < target[0] != batch and (carries_batch or node == trouble.node):
                    suspects[node.input[0]] = node, int(target[0])
        for size in list(dict.fromkeys([1, *(size for _, size in suspects.values())]))[:4]:
            other = self.resized(shapes, dict.fromkeys(self.batch, size))
            if size == batch or self.trouble(other):
                continue
            working = self.trace(other)
            for source, (node, _) in reversed(suspects.items()):
                if working.shapes.get(source) != trace.shapes[source] and _same_target(node, working, trace):
                    finding = f"A batch size of {size} is baked into {node.name} (Reshape): {trouble.text}"
                    return ShapeFault("baked-batch", node.name, finding)
            if trace.stopped_at:
                finding = f"A batch size of {size} is baked into the graph: {trouble.text}"
                return ShapeFault("baked-batch", trouble.node.name, finding)
        return None

    def stride(self, shapes: InputShapes, trouble: _Trouble) -> ShapeFault | None:
        sizes = named_sizes(self._inputs, shapes)
        spatial = {spec.labels[axis] for spec in self._inputs for axis in spec.labels} - set(self.batch)
        # Channels may be dynamic too, and must be left as they are.
        free = [label for label in sizes if label in spatial and sizes[label] > 4]
        for stride in _STRIDES if free and trouble.trace.stopped_at else ():
            if any(sizes[label] % stride for label in free) and self._takes_multiples(shapes, free, stride):
                finding = f"{' and '.join(free)} must be a multiple of {stride}: {trouble.text}"
                return ShapeFault(
                    "size-not-a-multiple", trouble.node.name, finding, dict.fromkeys(free, stride)
                )
        return None

    def working_sizes(self, shapes: InputShapes, trouble: _Trouble) -> dict[str, int]:
        """The size that the model was exported with often stands in the node that has the trouble."""
        trace, labels = trouble.trace, named_sizes(self._inputs, shapes).keys() - set(self.batch)
        seen: list[Iterable[int]] = [
            trace.values.get(name, ())
            for name in trouble.node.input[1:2]
            if trouble.node.op_type == "Reshape"
        ]
        seen += [trace.shapes[name] for name in trouble.node.input if name]
        for size in (
            list(dict.fromkeys(int(n) for sizes in seen for n in sizes if n > 1))[:6] if labels else ()
        ):
            sizes = dict.fromkeys(labels, size)
            if not self.trouble(self.resized(shapes, sizes)):
                return sizes
        return {}

    def _takes_multiples(self, shapes: InputShapes, labels: Collection[str], stride: int) -> bool:
        sizes = named_sizes(self._inputs, shapes)
        tries = ({name: (sizes[name] // stride + step) * stride for name in labels} for step in (1, 2, 3))
        return not any(self.trace(self.resized(shapes, new)).stopped_at for new in tries)

    def resized(self, shapes: InputShapes, sizes: Mapping[str, int]) -> InputShapes:
        return {
            spec.name: tuple(
                sizes.get(spec.labels.get(axis, ""), n) for axis, n in enumerate(shapes[spec.name])
            )
            for spec in self._inputs
        }


def _same_target(reshape: onnx.NodeProto, first: Trace, second: Trace) -> bool:
    target = reshape.input[-1]
    return target in first.values and first.values[target][0] == second.values[target][0]
