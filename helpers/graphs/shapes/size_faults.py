"""Why a graph does not work at some input shapes, though it declares that it takes them.

Each reason is proved by experiment: the failure must go away at the sizes that the reason allows.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import onnx
import onnx_ir as ir

from helpers.errors import InputError
from helpers.graphs.io.editing import refusing_invalid_graphs, to_ir
from helpers.graphs.io.tensor_specs import InputShapes
from helpers.graphs.shapes.probing import Failure, ShapeProbe, Sizes

_STRIDES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 24, 28, 32, 48, 56, 64, 128, 256)
_MOST_CANDIDATES = 6


class SizeFault(NamedTuple):
    kind: str
    """Its entry in the catalogue of `explain`."""
    node: str
    finding: str
    multiples: Sizes
    """What each dimension must be a multiple of."""
    sizes: Sizes
    """Sizes at which the graph works."""


def find_size_fault(model: onnx.ModelProto, ends: Sequence[InputShapes]) -> SizeFault | None:
    """A graph that is not valid is left for the libraries to refuse."""
    with suppress(InputError), refusing_invalid_graphs():
        return _first_fault(to_ir(model), ends)
    return None


def _first_fault(model: ir.Model, ends: Sequence[InputShapes]) -> SizeFault | None:
    for probe in (ShapeProbe(model, shapes) for shapes in ends):
        if not (failure := probe.failure({})) or not failure.trace.broken:
            continue
        name, labels = failure.node.name or "", [label for label in probe.sizes if label not in probe.batch]
        # Channels may be dynamic too, and must be left as they are.
        spatial = [label for label in labels if probe.sizes[label] > 4]
        if stride := next((n for n in _STRIDES if _needs_multiples(probe, spatial, n)), None):
            finding = f"{' and '.join(spatial)} must be a multiple of {stride}. {failure.text}"
            return SizeFault("size-not-a-multiple", name, finding, dict.fromkeys(spatial, stride), {})
        kind = "baked-size" if failure.node.op_type == "Reshape" else "shapes-disagree"
        sizes = _working_sizes(probe, labels, failure) if labels else {}
        return SizeFault(kind, name, f"Sizes do not fit in the graph. {failure.text}", {}, sizes)
    return None


def _needs_multiples(probe: ShapeProbe, labels: Sequence[str], stride: int) -> bool:
    if not any(probe.sizes[label] % stride for label in labels):
        return False
    tries = ({label: (probe.sizes[label] // stride + n) * stride for label in labels} for n in (1, 2, 3))
    return not any(probe.trace(sizes).first_broken() for sizes in tries)


def _working_sizes(probe: ShapeProbe, labels: Sequence[str], failure: Failure) -> Sizes:
    """The size that the model was exported with often stands in the node that fails."""
    inputs = [failure.trace[value] for value in failure.node.inputs]
    target = inputs[-1].content if failure.node.op_type == "Reshape" else None
    seen = [*(() if target is None else target.tolist()), *(n for known in inputs for n in known.shape or ())]
    tries = [dict.fromkeys(labels, size) for size in dict.fromkeys(seen) if size > 1]
    return next((sizes for sizes in tries[:_MOST_CANDIDATES] if not probe.failure(sizes)), {})
