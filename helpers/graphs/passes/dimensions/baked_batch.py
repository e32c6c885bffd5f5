"""A model that declares any batch size, but holds the size that it was exported with as a constant.

The graph is traced at that size and at a multiple of it. Where a tensor should have grown and has not, the
node that makes it is rewritten to follow the batch.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import onnx_ir as ir

from helpers.graphs.passes.dimensions.batch_following import GROWTH, Follower, grown_axis
from helpers.graphs.passes.fault import BakedBatch, Context, Fault, listed, names_of
from helpers.graphs.shapes.probing import Failure, ShapeProbe
from helpers.graphs.shapes.tracing import RECURRENT, Trace, declared, forget_inner_shapes

_MOST_CANDIDATES = 24


def fix_baked_batch(model: ir.Model, context: Context) -> Iterator[Fault]:
    """Make the batch size come from the input, wherever a constant held it."""
    probe = ShapeProbe(model, next(iter(context.shapes), {}))
    if not probe.batch or (baked := _baked_size(model, probe)) is None:
        return
    ends = (ShapeProbe(model, shapes) for shapes in context.shapes if shapes)
    others = (end.failure({}) for end in ends if any(end.sizes[label] != baked for label in end.batch))
    failure = next(filter(None, others), None)
    fault = _free_batch(model, probe, baked)
    yield replace(fault, cause=f"{fault.cause} {failure.text}") if failure else replace(fault, harmless=True)


def _failure_at(probe: ShapeProbe, size: int) -> Failure | None:
    return probe.failure(dict.fromkeys(probe.batch, size))


def _baked_size(model: ir.Model, probe: ShapeProbe) -> int | None:
    """None if the graph works at many batch sizes, or at none."""
    if not (failure := _failure_at(probe, GROWTH) or _failure_at(probe, 2)):
        return None
    candidates = _candidates(model, [failure.node, *model.graph.all_nodes()])
    baked = next((size for size in candidates if not _failure_at(probe, size)), None)
    return baked if baked and _failure_at(probe, 2 * baked) else None


def _free_batch(model: ir.Model, probe: ShapeProbe, baked: int) -> Fault:
    axes = {
        v: a for v, spec in probe.inputs.items() for a, label in spec.labels.items() if label in probe.batch
    }
    source, axis = next(iter(axes.items()))
    small, large = (probe.trace(dict.fromkeys(probe.batch, size)) for size in (baked, baked * GROWTH))
    follower = Follower(model, lambda op: op.size(source, axis), baked, small, large)
    changed = [node for node in small.walk(large) if follower.rewrite(node)]
    name = (declared(source) or ())[axis]
    outputs = [value for value in model.graph.outputs if _redeclare(value, name, baked, small, large)]
    forget_inner_shapes(model.graph)
    # If no node is at fault, an engine is right, and only the declaration of an output is not.
    kind = "baked-batch" if changed or large.broken else "output-shape"
    if _failure_at(probe, baked * GROWTH):
        names = names_of(large.broken[:1] or model.graph.outputs)
        partly = f"Any file written has {listed(names_of(changed))} following the batch, which is not enough."
        return Fault(
            kind,
            names,
            f"A batch size of {baked} is baked into the graph, which with another fails at {listed(names)}.",
            caveat=partly if changed else "",
            advice=f"Export it with a batch that is dynamic throughout, or serve only batches of {baked}.",
        )
    names = names_of(changed or outputs)
    return Fault(
        kind,
        names,
        f"A batch size of {baked} is baked into {listed(names)}, though the model declares any size.",
        f"The batch size now comes from the input {source.name!r}.",
        baked_batch=BakedBatch(baked, {value.name or "": axis for value, axis in axes.items()}),
    )


def _redeclare(output: ir.Value, batch: int | str | None, baked: int, small: Trace, large: Trace) -> bool:
    """Make a dimension dynamic that was declared fixed, but grows with the batch."""
    dims, before = list(declared(output) or ()), small[output].dims or ()
    axis = grown_axis(before, large[output].dims)
    if axis is None or len(dims) != len(before) or not isinstance(dims[axis], int):
        return False
    dims[axis] = batch if batch and before[axis] == baked else f"{output.name}_dim{axis}"
    output.shape = ir.Shape(dims)
    return True


def _candidates(model: ir.Model, nodes: Iterable[ir.Node]) -> list[int]:
    """Sizes that may be the baked one: those that lead an output or a node's constant, and their factors."""
    leading = [dims[0] for dims in map(declared, model.graph.outputs) if dims]
    for node in nodes:
        for tensor in (ir.convenience.get_const_tensor(value) for value in node.inputs if value is not None):
            if tensor is None or isinstance(tensor, ir.ExternalTensor):
                continue
            if tensor.dtype == ir.DataType.INT64 and tensor.size <= 8:
                leading += tensor.numpy().ravel()[:2].tolist()
            elif node.op_type in {"Concat", "Add", "Mul", *RECURRENT}:
                leading += tensor.shape.numpy()[:2]
    sizes = [size for size in dict.fromkeys(leading) if isinstance(size, int) and size > 0]
    factors = [factor for factor in range(2, 257) if any(size % factor == 0 for size in sizes)]
    return list(dict.fromkeys([1, *sizes[:4], *factors]))[:_MOST_CANDIDATES]
