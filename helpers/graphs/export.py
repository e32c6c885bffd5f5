"""PyTorch to ONNX."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
import torch

from helpers.errors import LabError
from helpers.graphs.io.loading import opset_version
from helpers.graphs.io.nodes import all_nodes
from helpers.runner import Tensors


def export_onnx(
    module: torch.nn.Module,
    inputs: Tensors,
    output_names: Sequence[str],
    *,
    opset: int = 18,
    dynamic_batch: bool = False,
) -> onnx.ModelProto:
    """Export a module in evaluation mode, given example inputs by name, in the order of its arguments.

    With `dynamic_batch`, the first dimension of each input is left open. Give examples with a batch of
    two or more: the exporter takes a size of one to be fixed.
    """
    batch = torch.export.Dim("batch")
    try:
        with quiet_exporter(), _evaluating(module):
            program = torch.onnx.export(
                module,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=output_names,
                opset_version=opset,
                dynamic_shapes=[{0: batch} for _ in inputs] if dynamic_batch else None,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise LabError(f"PyTorch could not export the module: {_root_cause(error)}") from error
    assert program is not None
    model = program.model_proto
    if (written := opset_version(model)) != opset:
        raise LabError(f"Opset {opset} was asked for, but the exporter could only write opset {written}.")
    if dynamic_batch:
        _check_batch_is_open(model)
    for node in all_nodes(model.graph):
        del node.metadata_props[:]  # Their stack traces would put this machine's paths in the file.
    return model


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """Hide the exporter's log, and its warnings about its own internals."""
    disabled = logging.root.manager.disable
    # It logs through many loggers of torch and onnxscript, and some of them set their own level.
    logging.disable(max(disabled, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            # Given whenever two inputs share a dimension.
            warnings.filterwarnings("ignore", "# The axis name: batch will not be used")
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    # Each part keeps its own mode: frozen normalization in a model that trains is common.
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training


def _root_cause(error: BaseException) -> str:
    """The exporter wraps the one line that matters in pages of general advice."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0]


def _check_batch_is_open(model: onnx.ModelProto) -> None:
    for value in model.graph.input:
        if size := value.type.tensor_type.shape.dim[0].dim_value:
            raise LabError(
                f"A dynamic batch was asked for, but the exporter fixed that of {value.name!r} at {size}. "
                "Give examples with a batch of two or more, and look for a size written into `forward`."
            )
