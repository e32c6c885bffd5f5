"""A model that declares any batch size, but holds the size that it was exported with as a constant.

The graph is traced at that size and at a multiple of it. Where a tensor should have grown and has not, the
node that makes it is told to follow the batch.
"""

from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from helpers.graphs.io.node_writer import Writer
from helpers.graphs.passes.dimensions.batch_following import GROWTH, Follower, Shape, grown_axis
from helpers.graphs.passes.findings import BakedBatch, Fault, listed, names_of
from helpers.graphs.shapes.tracing import RECURRENT, Trace, declared, forget_inner_shapes, real_inputs

_MOST_CANDIDATES = 24


def mend_baked_batch(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> Iterator[Fault]:
    axes = {value: axis for value in real_inputs(model.graph) if (axis := _batch_axis(value)) is not None}
    if not axes:
        return
    batch = _Batch(model, axes, shapes)
    if batch.works_at(GROWTH):
        return
    baked = next(filter(batch.works_at, _candidates(model)), None)
    if baked is None or batch.works_at(2 * baked):  # It works at no size, or at many: nothing is baked in.
        return
    small, large = batch.trace(baked), batch.trace(baked * GROWTH)
    follower = Follower(model, batch.read, baked, small, large)
    changed = [node for node in small.walk(large) if follower.mend(node)]
    outputs = [value for value in model.graph.outputs if batch.redeclare(value, baked, small, large)]
    forget_inner_shapes(model.graph)
    if batch.works_at(baked * GROWTH):
        names = names_of(changed or outputs)
        yield Fault(
            "baked-batch",
            names,
            f"A batch size of {baked} is baked into {listed(names)}, though the model declares any size.",
            f"The batch size now comes from the input {batch.source.name!r}.",
            baked_batch=BakedBatch(baked, {value.name or "": axis for value, axis in axes.items()}),
        )
    else:
        names = names_of(large.broken[:1] or model.graph.outputs)
        cause = f"The model works only with a batch of {baked}, and with another fails at {listed(names)}."
        advice = "No pass mends that: export it with a batch that is dynamic throughout."
        partly = f"Any file written has {listed(names_of(changed))} following the batch, which is not enough."
        yield Fault("baked-batch", names, f"{cause} {advice}", caveat=partly if changed else "")


def _batch_axis(value: ir.Value) -> int | None:
    """The axis that is named for the batch, or else the first if it is dynamic."""
    dims = declared(value) or (1,)
    named = (axis for axis, size in enumerate(dims) if isinstance(size, str) and "batch" in size.lower())
    return next(named, None if isinstance(dims[0], int) else 0)


class _Batch:
    def __init__(
        self, model: ir.Model, axes: Mapping[ir.Value, int], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self._model, self._axes, self._shapes = model, axes, shapes
        self._names = [name for value, axis in axes.items() if (name := (declared(value) or ())[axis])]
        self.source = next(iter(axes))

    def read(self, op: Writer) -> ir.Value:
        return op.size(self.source, self._axes[self.source])

    def trace(self, size: int) -> Trace:
        shapes = {value: self._shape(value, size) for value in real_inputs(self._model.graph)}
        return Trace(self._model, shapes)

    def works_at(self, size: int) -> bool:
        trace = self.trace(size).finish()
        return not trace.broken and not any(self._misfits(v, trace, size) for v in self._model.graph.outputs)

    def redeclare(self, output: ir.Value, baked: int, small: Trace, large: Trace) -> bool:
        dims, before = list(declared(output) or ()), small[output].dims or ()
        axis = grown_axis(before, large[output].dims)
        if axis is None or len(dims) != len(before):
            return False
        stale = isinstance(dims[axis], int)
        if stale:
            dims[axis] = (
                self._names[0] if self._names and before[axis] == baked else f"{output.name}_dim{axis}"
            )
            output.shape = ir.Shape(dims)
        return stale

    def _shape(self, value: ir.Value, size: int) -> Shape | None:
        if (dims := declared(value)) is None:
            return None
        given = dict(enumerate(self._shapes.get(value.name or "", ())))
        if value in self._axes:
            given[self._axes[value]] = size
        guesses = (1, 3, 224, 224) if len(dims) == 4 else (32,) * len(dims)
        return tuple(
            d if isinstance(d, int) else size if d in self._names else given.get(axis, guesses[axis])
            for axis, d in enumerate(dims)
        )

    def _misfits(self, output: ir.Value, trace: Trace, size: int) -> bool:
        promised = [size if d in self._names else d for d in declared(output) or ()]
        pairs = zip(promised, trace[output].dims or (), strict=False)
        return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)


def _candidates(model: ir.Model) -> list[int]:
    """Sizes that may be the baked one: those that lead a constant or an output, and their factors."""
    leading = [dims[0] for dims in map(declared, model.graph.outputs) if dims]
    for node in model.graph.all_nodes():
        for tensor in (ir.convenience.get_const_tensor(value) for value in node.inputs if value is not None):
            if tensor is None or isinstance(tensor, ir.ExternalTensor):
                continue
            if tensor.dtype == ir.DataType.INT64 and tensor.size <= 8:
                leading += tensor.numpy().ravel()[:2].tolist()
            elif node.op_type in {"Concat", "Add", "Mul", *RECURRENT}:
                leading += tensor.shape.numpy()[:2]
    sizes = [size for size in dict.fromkeys(leading) if isinstance(size, int) and size > 0]
    factors = [factor for factor in range(2, 257) if any(size % factor == 0 for size in sizes)]
    return list(dict.fromkeys([1, *sizes[:2], *factors]))[:_MOST_CANDIDATES]
