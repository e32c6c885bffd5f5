"""Some converters write 0 for a dimension of any size. To ONNX it means an empty tensor."""

from collections.abc import Iterator

import onnx_ir as ir

from helpers.graphs.io.editing import real_inputs
from helpers.graphs.passes.fault import Context, Fault, listed, names_of
from helpers.graphs.shapes.tracing import Trace, declared, forget_inner_shapes


def fix_zero_dimensions(model: ir.Model, context: Context) -> Iterator[Fault]:
    """Make a dimension of 0 in an input or output dynamic."""
    graph = model.graph
    inputs = [value for value in real_inputs(graph) if 0 in (declared(value) or ())]
    outputs = [value for value in graph.outputs if 0 in (declared(value) or ()) and value not in inputs]
    if not (inputs or outputs):
        return
    leading = [dims[0] for dims in map(declared, real_inputs(graph)) if dims]
    batch = next((size for size in leading if isinstance(size, str)), "batch")
    for value in inputs:
        _replace_zeros(value, (batch,))
    trace = Trace(model).finish()
    outputs = [value for value in outputs if 0 not in (trace[value].dims or ())]  # The rest are truly empty.
    for value in outputs:
        _replace_zeros(value, trace[value].dims or ())
    if changed := [*inputs, *outputs]:
        forget_inner_shapes(graph)
        shapes = (f"{value.name!r} is now {str(value.shape).replace(',', ', ')}" for value in changed)
        yield Fault(
            "zero-dimension",
            names_of(changed),
            f"A dimension of 0 declares {listed(names_of(changed))} to be empty.",
            f"{', and '.join(shapes)}.",
        )


def _replace_zeros(value: ir.Value, known: tuple[int | str | None, ...]) -> None:
    better = dict(enumerate(known))
    dims = enumerate(declared(value) or ())
    value.shape = ir.Shape([better.get(a) or f"{value.name}_dim{a}" if n == 0 else n for a, n in dims])
