"""The order of the passes."""

import copy
from collections.abc import Mapping, Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from helpers.errors import InputError
from helpers.graphs.io.loading import Model, open_model
from helpers.graphs.passes.dimensions.baked_batch import mend_baked_batch
from helpers.graphs.passes.dimensions.zero_dimension import mend_zero_dimensions
from helpers.graphs.passes.dtypes.float64 import mend_float64
from helpers.graphs.passes.dtypes.wrong_cast import mend_casts
from helpers.graphs.passes.findings import Fault
from helpers.graphs.passes.nms.efficient_nms import mend_efficient_nms
from helpers.graphs.passes.nms.non_max_suppression import mend_nms

InputShapes = Mapping[str, Sequence[int]]
_OPSET_FOR_NMS = 11
# What a graph that breaks ONNX's rules raises in onnx-ir, or in a pass that relies on those rules.
_MALFORMED = (ValueError, LookupError, TypeError, AssertionError, RuntimeError)


def find_faults(model: Model, shapes: InputShapes | None = None) -> list[Fault]:
    """The faults that `mend` would mend. Nothing is run, and large weights are not read."""
    try:
        return [fault for fault in _apply_passes(open_model(model), shapes)[1] if fault.change]
    except InputError:
        return []


def mend(model: Model, shapes: InputShapes | None = None) -> tuple[ir.Model, list[Fault]]:
    """A mended copy, and each fault that was met. `shapes` are input shapes at which the model works."""
    mended, faults = _apply_passes(open_model(model), shapes)
    common.RemoveUnusedNodesPass()(mended)
    common.RemoveUnusedOpsetsPass()(mended)
    return mended, faults


def _apply_passes(original: onnx.ModelProto, shapes: InputShapes | None) -> tuple[ir.Model, list[Fault]]:
    try:
        model = _editable(original)
        faults = [
            *mend_float64(model),
            *mend_casts(model),
            *mend_zero_dimensions(model),
            *mend_efficient_nms(model),
            *mend_baked_batch(model, shapes or {}),
            *mend_nms(model),
        ]
    except _MALFORMED as error:
        raise InputError(f"The model is not a valid ONNX graph: {error}") from error
    return model, faults


def _editable(original: onnx.ModelProto) -> ir.Model:
    opset = next((entry.version for entry in original.opset_import if entry.domain in ("", "ai.onnx")), None)
    has_nms = any(node.op_type in ("NonMaxSuppression", "EfficientNMS_TRT") for node in original.graph.node)
    if has_nms and opset is not None and opset < _OPSET_FOR_NMS:
        original = onnx.version_converter.convert_version(original, _OPSET_FOR_NMS)
    model = ir.from_proto(copy.deepcopy(original))  # onnx-ir writes names into the tensors that it wraps.
    model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx", 18))
    if model.functions:
        common.InlinePass()(model)
    for index, node in enumerate(model.graph.all_nodes()):
        node.name = node.name or f"{node.op_type}_{index}"
    model.graph.sort()  # Converters to FP16 leave their casts at the end.
    return model
