"""A model as onnx-ir's objects, which can be traced and edited."""

import copy
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from helpers.errors import InputError
from helpers.graphs.io.external_data import SMALL_WEIGHT_BYTES
from helpers.graphs.io.loading import Model, load_model

# What a graph that breaks ONNX's rules raises in onnx-ir, or in code that relies on those rules.
MALFORMED = (
    *(ValueError, LookupError, TypeError, AssertionError, RuntimeError),
    *(onnx.shape_inference.InferenceError, onnx.checker.ValidationError),
)


@contextmanager
def refusing_invalid_graphs() -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise InputError(f"The model is not a valid ONNX graph: {error}") from error


def to_ir(model: onnx.ModelProto, *, share_weights: bool = False) -> ir.Model:
    """A copy with functions inlined, and nodes in running order. Its annotations stay, right or wrong.

    onnx-ir writes names into the tensors that it wraps, so `share_weights` is for edits that rename none.
    """
    result = ir.from_proto(model if share_weights else copy.deepcopy(model))
    result.opset_imports.setdefault("", result.opset_imports.pop("ai.onnx", 18))
    if result.functions:
        passes.InlinePass()(result)
    name_every_node(result)
    result.graph.sort()  # Converters to FP16 leave their casts at the end.
    return result


def name_every_node(model: ir.Model) -> None:
    """Give each node a name of its own, as `name_nodes` does."""
    taken = set()
    for index, node in enumerate(model.graph.all_nodes()):
        while not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}_{index}"
        taken.add(node.name)


def typed_copy(model: Model, node_names: Collection[str] = (), *, least_opset: int = 0) -> ir.Model:
    """A copy with functions inlined, tensors typed and every node named. It must have `node_names`."""
    with refusing_invalid_graphs():
        result = ir.from_proto(load_model(model))
        result.opset_imports.setdefault("", result.opset_imports.pop("ai.onnx", 18))
        result.graph.sort()
        result.ir_version = max(result.ir_version, 4)  # Before that, every weight had to be an input too.
        passes.RemoveInitializersFromInputsPass()(result)
        passes.InlinePass()(result)
        passes.NameFixPass()(result)
        weights = _take_weights(result.graph)
        inlined = ir.to_proto(result)
        if result.opset_imports[""] < least_opset:
            # Some operators cannot be upgraded. The graph then keeps its opset, and what that allows.
            with suppress(RuntimeError, onnx.version_converter.ConvertError):
                inlined = onnx.version_converter.convert_version(inlined, least_opset)
        result = ir.from_proto(onnx.shape_inference.infer_shapes(inlined))
        for name in weights.keys() & result.graph.initializers.keys():
            result.graph.initializers[name].const_value = weights[name]
        passes.NameFixPass()(result)
    if unknown := sorted(set(node_names) - {node.name for node in result.graph.all_nodes()}):
        raise InputError(f"The model has no node named {unknown[0]!r}. A node's name is not its output's.")
    return result


def _take_weights(graph: ir.Graph) -> dict[str, ir.Tensor]:
    """Leave a stub for each large weight. ONNX's C++ would copy them several times, and read none."""
    weights = {}
    for name, value in graph.initializers.items():
        held = value.const_value
        if not isinstance(held, ir.TensorProtoTensor) or held.dtype != ir.DataType.FLOAT:
            continue
        if held.nbytes >= SMALL_WEIGHT_BYTES:
            weights[name] = ir.Tensor(held.numpy(), name=name)
            value.const_value = ir.ExternalTensor("stub", 0, 0, held.dtype, shape=held.shape, name=name)
    return weights


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def remove_node(node: ir.Node) -> None:
    """Remove a node that nothing reads. Its branches stop being readers of the graph around it."""
    for gone in [*(inner for body in bodies(node) for inner in body.all_nodes()), node]:
        assert gone.graph is not None
        gone.resize_inputs(0)
        gone.graph.remove(gone)


def remove_unused(model: ir.Model) -> None:
    """Remove the nodes, optional outputs and weights that nothing reads."""
    for node in reversed(
        list(model.graph.all_nodes())
    ):  # onnx-ir's pass would keep what a dead branch reads.
        if node.graph is not None and not any(v.uses() or v.is_graph_output() for v in node.outputs):
            remove_node(node)
    passes.RemoveUnusedNodesPass()(model)


def real_inputs(graph: ir.Graph) -> list[ir.Value]:
    return [value for value in graph.inputs if not value.is_initializer()]  # Old exporters list weights.
