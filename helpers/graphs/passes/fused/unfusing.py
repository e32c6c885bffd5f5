"""The pass that turns a graph that ONNX Runtime optimized back into plain ONNX."""

from collections.abc import Iterator

import onnx_ir as ir

from helpers.graphs.passes.fault import Context, Fault
from helpers.graphs.passes.fused import activations, attention, layers, nchwc, normalization, rotary
from helpers.graphs.passes.lowering import lower, lowering_faults

LOWERINGS = (
    *activations.LOWERINGS,
    *layers.LOWERINGS,
    *normalization.LOWERINGS,
    *attention.LOWERINGS,
    *rotary.LOWERINGS,
)


def fix_fused(model: ir.Model, context: Context) -> Iterator[Fault]:
    """A graph that ONNX Runtime optimized goes back to plain ONNX, its blocked CPU layout (NCHWc) included.

    If TensorRT refuses one fused operator, all are decomposed: ONNX infers no type past any that stays.
    """
    nodes = list(model.graph.all_nodes())
    if any(node.domain == nchwc.NCHWC for node in nodes):  # TensorRT would take most for ONNX's own.
        nchwc.unblock_broadcasts(model)
        lowered = lower(model, [*nchwc.lowerings(nchwc.block_size(model)), *LOWERINGS])
    else:
        fused = {node.name for node in nodes if any(lowering.takes(node) for lowering in LOWERINGS)}
        if not fused or (context.refused and fused.isdisjoint(context.refused(model))):
            return
        lowered = lower(model, LOWERINGS)
    yield from lowering_faults(lowered, "ort-only-operator", "ONNX Runtime's optimizer wrote")
