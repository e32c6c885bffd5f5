"""Finding the first layer at which a converted model parts from its original."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir
import torch

from helpers.backends import open_runner
from helpers.errors import InputError
from helpers.graphs.io.editing import typed_copy
from helpers.graphs.io.loading import Model
from helpers.runner import Tensors, check_input_names


class LayerDrift(NamedTuple):
    """One tensor that both models compute."""

    node: str
    operator: str
    tensor: str
    peak: float
    """The largest magnitude in the reference, leaving out infinities and FP32's own limit."""
    error: float
    """The norm of the difference over the norm of the reference. Infinite for a new inf or NaN."""


def compare_layers(
    reference: Model, candidate: Model, inputs: Tensors, *, backend: str = "ort-cpu"
) -> list[LayerDrift]:
    """Compare, in running order, every floating-point tensor that has the same name in both models.

    The reference runs on the CPU and the candidate on `backend`. Each tensor is made an output, so it is
    stored in its declared type and no layers fuse. All are in memory at once: keep the batch small.
    Tensors inside an If or a Loop are not compared.
    """
    original, converted = typed_copy(reference), typed_copy(candidate)
    shared = _float_tensors(converted)
    nodes = {name: value.producer() for name, value in _float_tensors(original).items() if name in shared}
    if not nodes:
        raise InputError("The two models compute no floating-point tensor of the same name.")
    expected = _run_exposed(original, inputs, "ort-cpu")
    actual = _run_exposed(converted, inputs, backend)
    return [
        LayerDrift(str(node.name), node.op_type, name, *_peak_and_error(expected[name], actual[name]))
        for name, node in nodes.items()
        if node is not None
    ]


def first_bad_layer(layers: Iterable[LayerDrift], tolerance: float = 0.01) -> LayerDrift | None:
    """The first layer that overflowed, or whose relative error is above the tolerance."""
    return next((layer for layer in layers if layer.error > tolerance or math.isinf(layer.error)), None)


def _float_tensors(model: ir.Model) -> dict[str, ir.Value]:
    return {
        value.name: value
        for node in model.graph
        if node.op_type != "Constant"
        for value in node.outputs
        if value.name and isinstance(value.type, ir.TensorType) and value.type.dtype.is_floating_point()
    }


def _run_exposed(model: ir.Model, inputs: Tensors, backend: str) -> Tensors:
    graph_inputs = {str(value.name): value for value in model.graph.inputs}
    check_input_names(inputs, graph_inputs)
    if backend == "tensorrt":  # With fixed shapes, the engine needs no profile.
        for name, value in graph_inputs.items():
            value.shape = ir.Shape(inputs[name].shape)
    for tensor in _float_tensors(model).values():
        if not tensor.is_graph_output():
            model.graph.outputs.append(_stored(model.graph, tensor) if backend == "ort-cpu" else tensor)
    return open_runner(ir.to_proto(model), backend)(inputs)


def _stored(graph: ir.Graph, tensor: ir.Value) -> ir.Value:
    """Pass a tensor through an Identity node, whose output takes its name and its readers.

    ORT's CPU provider computes most FP16 nodes in FP32, and hands the next node the unrounded result even
    if that is an output. It does leave the types of this Identity alone.
    """
    stored = ir.Value(name=tensor.name, type=tensor.type, shape=tensor.shape)
    tensor.name = f"{tensor.name}/unstored"
    tensor.replace_all_uses_with(stored)
    producer = tensor.producer()
    assert producer is not None
    graph.insert_after(producer, ir.node("Identity", [tensor], outputs=[stored], name=f"{stored.name}/store"))
    return stored


def _peak_and_error(expected: torch.Tensor, actual: torch.Tensor) -> tuple[float, float]:
    expected, actual = expected.double(), actual.cpu().double()
    # An attention mask holds the limit of its type, or an infinity. There only the sign has to match.
    extreme = ~(expected.abs() < torch.finfo(torch.float32).max)
    ordinary = expected.masked_fill(extreme, 0)
    peak = ordinary.abs().max().item() if ordinary.numel() else 0.0
    if actual.shape != expected.shape:
        return peak, math.inf
    if not torch.allclose(actual[extreme].clamp(-1, 1), expected[extreme].clamp(-1, 1), equal_nan=True):
        return peak, math.inf
    difference = (actual.masked_fill(extreme, 0) - ordinary).norm()
    error = (difference / ordinary.norm()).item() if difference else 0.0
    return peak, error if math.isfinite(error) else math.inf
