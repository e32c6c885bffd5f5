"""torchvision's `batched_nms` exports as an If that asks whether there are any boxes."""

import onnx_ir as ir

from helpers.graphs.io.editing import bodies
from helpers.graphs.io.node_writer import Writer, substitute
from helpers.graphs.shapes.probing import ShapeProbe

_SIZES = (1, 2, 32, 10_000)


def lift_out_of_branches(model: ir.Model, node: ir.Node) -> bool:
    """Replace each If around the node with the branch that it always takes. True if none is left."""
    while node.graph is not None and node.graph is not model.graph:
        owner = next(n for n in model.graph if any(node in body.all_nodes() for body in bodies(n)))
        taken = _always_taken(model, owner) if owner.op_type == "If" else None
        if taken is None:
            return False
        _inline(model, owner, taken)
    return node.graph is model.graph


def _always_taken(model: ir.Model, node: ir.Node) -> ir.Graph | None:
    probe, answers = ShapeProbe(model, {}), set()
    for size in _SIZES:
        condition = probe.trace(dict.fromkeys(probe.sizes, size)).finish()[node.inputs[0]].content
        answers.add(None if condition is None else "then_branch" if condition.all() else "else_branch")
    return node.attributes[name].as_graph() if len(answers) == 1 and (name := answers.pop()) else None


def _inline(model: ir.Model, node: ir.Node, taken: ir.Graph) -> None:
    op, results, inner = Writer(model, node), list(taken.outputs), list(taken)
    taken.outputs.clear()
    for name in list(taken.initializers):
        model.graph.register_initializer(taken.initializers.pop(name))
    taken.remove(inner)
    model.graph.insert_before(node, inner)
    for old, result in zip(node.outputs, results, strict=True):
        substitute(old, op.Identity(result))
    for unused in [inner for body in bodies(node) for inner in body.all_nodes()]:
        assert unused.graph is not None
        unused.resize_inputs(0)
        unused.graph.remove(unused)
    model.graph.remove(node, safe=True)
