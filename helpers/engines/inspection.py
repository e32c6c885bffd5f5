"""What the builder made of a network: its layers after fusion, and the memory that they need."""

import re
from typing import Any, NamedTuple

from helpers.base.interrupts import held_interrupts
from helpers.engines.building import build_network
from helpers.engines.library import describe_plan
from helpers.engines.messages import shared_logger, transcript
from helpers.engines.parsing import parsed_network
from helpers.engines.shape_ranges import Shapes
from helpers.errors import TensorRTError
from helpers.graphs import with_precision
from helpers.graphs.io.loading import Model, open_model


class EngineTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    """In TensorRT's words, such as `Float`, `Half` or `Int8`."""


class EngineLayer(NamedTuple):
    name: str
    kind: str
    inputs: list[EngineTensor]
    outputs: list[EngineTensor]
    sources: list[str]
    """The ONNX nodes or network layers that it stands for. Empty for a layer that the builder added."""


class BuildReport(NamedTuple):
    plan: bytes
    layers: list[EngineLayer]
    context_bytes: int
    """The GPU memory that each execution context takes, besides weights, inputs and outputs."""


def report_model(model: Model, *, precision: str = "fp32", shapes: Shapes | None = None) -> BuildReport:
    """Build as `build_plan` does, and say what came of it."""
    with parsed_network(with_precision(open_model(model), precision)) as network:
        return report_network(network, shapes=shapes)


def report_network(network: Any, *, shapes: Shapes | None = None) -> BuildReport:
    """The same for a network definition, whose builder must have been given `shared_logger()`."""
    # The builder passes a layer's metadata on to whatever absorbs it. The parser has set its own layers'.
    for layer in map(network.get_layer, range(network.num_layers)):
        layer.metadata = layer.metadata or f"[Layer: {layer.name}]"
    # The builder lists the layers on the thread that called it, and another thread may be building too.
    with held_interrupts(), transcript(this_thread_only=True) as messages:
        plan = build_network(network, shapes or {})
        description = describe_plan(plan, [message.text for message in messages], shared_logger())
    if description is None:
        raise TensorRTError("TensorRT built the engine, but did not describe its layers.")
    layers, context_bytes = description
    return BuildReport(plan, [_layer(entry) for entry in layers], context_bytes)


def _layer(entry: dict[str, Any]) -> EngineLayer:
    inputs, outputs = (
        [EngineTensor(tensor["Name"], tuple(tensor["Dimensions"]), tensor["Datatype"]) for tensor in tensors]
        for tensors in (entry["Inputs"], entry["Outputs"])
    )
    return EngineLayer(entry["Name"], entry["LayerType"], inputs, outputs, layer_sources(entry["Metadata"]))


def layer_sources(metadata: str) -> list[str]:
    sources = re.findall(r"\[(?:ONNX )?Layer: (.*?)\](?=[\x1e\x1f]|\[(?:ONNX )?Layer: |$)", metadata)
    return list(dict.fromkeys(sources))
