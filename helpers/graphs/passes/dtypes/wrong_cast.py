"""FP16 converters change the weights and the annotations, and often miss the `to` of a Cast."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from helpers.graphs.io.editing import bodies, real_inputs
from helpers.graphs.io.node_writer import Writer, take_over
from helpers.graphs.passes.fault import Context, Fault, listed, names_of
from helpers.graphs.shapes.tracing import Trace

_FLOAT = ir.DataType.FLOAT
_HALVES = {ir.DataType.FLOAT16, ir.DataType.BFLOAT16}
_FLOATS = {_FLOAT, *_HALVES}


def fix_casts(model: ir.Model, context: Context) -> Iterator[Fault]:
    """Give each Cast the float type that its readers need, or add one."""
    nodes = list(model.graph.all_nodes())
    types = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
    types |= {ir.DataType(kind) for node in nodes if (kind := _cast_type(node))}
    types |= {
        a.value.dtype for n in nodes for a in n.attributes.values() if a.type == ir.AttributeType.TENSOR
    }
    if types.isdisjoint(_HALVES):
        return
    matcher = _TypeMatcher(model)
    for node in matcher.trace.walk():
        for body in bodies(node):
            matcher.match_outputs(body)
        matcher.match_inputs(node)
    matcher.match_outputs(model.graph)
    matcher.correct_annotations()
    if matcher.changes:
        names = names_of(matcher.changes)
        yield Fault(
            "wrong-cast",
            names,
            f"The float type that comes from {listed(names)} is not the one that the graph expects there, "
            "as happens when a converter to FP16 misses a Cast.",
            " ".join(list(matcher.changes.values())[:5]) + (" And so on." if len(names) > 5 else ""),
            spreads=True,
        )


class _TypeMatcher:
    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.trace = Trace(model, dict.fromkeys(real_inputs(model.graph)))
        self.changes: dict[ir.Node, str] = {}

    def match_inputs(self, node: ir.Node) -> None:
        for index, wanted in self._wanted_types(node).items():
            value = node.inputs[index]
            assert value is not None
            if not self._retarget(value, wanted):
                node.replace_input_with(index, Writer(self.model, node).Cast(value, to=wanted))
                self._note(value, node, f"{node.name!r} now reads {value.name!r} as {_name(wanted)}.")

    def match_outputs(self, graph: ir.Graph) -> None:
        for value in list(graph.outputs):
            wanted, source = value.dtype, value.producer()
            if wanted is None or source is None or not _clash(wanted, self.trace[value].dtype):
                continue
            if not self._retarget(value, wanted):
                self._note(value, source, f"The output {value.name!r} is now cast to {_name(wanted)}.")
                op = Writer(self.model, graph)
                take_over(value, op.Cast(value, to=wanted), op)
                value.type = None

    def correct_annotations(self) -> None:
        for node in self.model.graph.all_nodes():
            for value in node.outputs:
                actual = self.trace[value].dtype
                if actual is not None and _clash(actual, value.dtype):
                    change = f"{value.name!r} is now declared as the {_name(actual)} that it is."
                    self._note(value, node, change)
                    value.type = ir.TensorType(actual)

    def _wanted_types(self, node: ir.Node) -> dict[int, ir.DataType]:
        """By position, the type that each wrong input should have."""
        opset = self.model.opset_imports.get(node.domain, 0)
        if not onnx.defs.has(node.op_type, opset, node.domain):
            return {}
        parameters = onnx.defs.get_schema(node.op_type, opset, node.domain).inputs
        groups: dict[str, dict[int, ir.DataType]] = {}
        wanted = {}
        for index, value in enumerate(node.inputs if parameters else ()):
            parameter, dtype = parameters[min(index, len(parameters) - 1)], self.trace[value].dtype
            if dtype is None or dtype not in _FLOATS or not parameter.is_homogeneous:
                continue
            if dtype in _HALVES and parameter.types == {"tensor(float)"}:  # Such as the scales of a Resize.
                wanted[index] = _FLOAT
            elif len(parameter.types) > 1:
                groups.setdefault(parameter.type_str, {})[index] = dtype
        for group in groups.values():
            # What no Cast made is the better witness. Among equals, the converter's aim was the half.
            right = min(group, key=lambda i: (self._is_cast(node.inputs[i]), group[i] == _FLOAT))
            wanted |= {index: group[right] for index, dtype in group.items() if dtype != group[right]}
        return wanted

    def _is_cast(self, value: ir.Value | None) -> bool:
        return value is not None and _cast_type(value.producer()) is not None

    def _retarget(self, value: ir.Value, wanted: ir.DataType) -> bool:
        """Change the Cast that makes the value, unless something else reads it too."""
        cast = value.producer()
        if cast is None or not self._is_cast(value) or len(value.uses()) + value.is_graph_output() > 1:
            return False
        cast.attributes["to"] = ir.AttrInt64("to", wanted.value)
        value.type = ir.TensorType(wanted)
        self.trace.forget(value)
        self.changes[cast] = f"{cast.name!r} now casts to {_name(wanted)}."
        return True

    def _note(self, value: ir.Value, met_at: ir.Node, change: str) -> None:
        """Blame the Cast from which the value has its type, if there is one."""
        dtype, source = self.trace[value].dtype, value.producer()
        while source is not None and _cast_type(source) is None:
            earlier = [v.producer() for v in source.inputs if v and self.trace[v].dtype == dtype]
            source = next(filter(None, earlier), None)
        self.changes.setdefault(source or met_at, change)


def _cast_type(node: ir.Node | None) -> int | None:
    return node.attributes.get_int("to") if node is not None and node.op_type == "Cast" else None


def _clash(first: ir.DataType | None, second: ir.DataType | None) -> bool:
    return first != second and {first, second} <= _FLOATS


def _name(dtype: ir.DataType) -> str:
    return dtype.numpy().name
