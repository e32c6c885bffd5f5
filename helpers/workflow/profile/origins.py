"""The nodes of a model that each node of ORT's optimized graph stands for.

ORT keeps no such record. It does keep the names of most nodes and tensors, and the rest lies between them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx

from helpers.graphs.io.nodes import with_nested
from helpers.graphs.io.tensor_specs import input_specs

# On x86, ORT's blocked layout renames every tensor, and names each node after the one that it gave.
_BLOCKED_SUFFIXES = ("_bn_nchwc", "_mul_nchwc", "_nchwc")
_FUSION_SUFFIX = re.compile(r"/\w+Fusion/?(_token_\d+)?$")
_WIDENED_PREFIX = "InsertedPrecisionFreeCast_"


def find_origins(original: onnx.ModelProto, optimized: onnx.GraphProto) -> dict[str, list[str]]:
    """Each node goes to one layer at most. One that was folded into a constant goes to none."""
    nodes = {node.name: node for node in _computed_nodes(original)}
    makers = {tensor: name for name, node in nodes.items() for tensor in node.output if tensor}
    readers = defaultdict(list)
    for node in nodes.values():
        for tensor in node.input:
            readers[tensor].append(node)
    surviving = {tensor for layer in optimized.node for tensor in layer.input}
    owners = {layer.name: layer.name for layer in optimized.node if layer.name in nodes}
    visited: set[str] = set()

    def claim(layer: str, tensors: Iterable[str]) -> None:
        waiting = list(tensors)
        while waiting:
            name = makers.get(waiting.pop())
            if name and name not in visited and owners.setdefault(name, layer) == layer:
                visited.add(name)
                waiting += [tensor for tensor in nodes[name].input if tensor not in surviving]

    for layer in optimized.node:
        ends = [tensor.removeprefix(_WIDENED_PREFIX) for tensor in layer.output]
        for name in {layer.name, _FUSION_SUFFIX.sub("", layer.name)} & nodes.keys():
            ends += nodes[name].output
        label = layer.name.removeprefix(_WIDENED_PREFIX)
        for tensor in (label.removesuffix(s) for s in _BLOCKED_SUFFIXES if label.endswith(s)):
            if tensor in makers:
                ends.append(_last_absorbed(layer, nodes[makers[tensor]], readers))
        # The nodes before an absorbed Add may be another layer's, which ran earlier and has claimed them.
        claim(layer.name, ends)

    origins: dict[str, list[str]] = {layer.name: [] for layer in optimized.node}
    for name in filter(owners.__contains__, nodes):
        origins[owners[name]].append(name)
    return origins


def _computed_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    varying = {spec.name for spec in input_specs(model)}
    for node in model.graph.node:
        if any(varying.intersection(inner.input) for inner in with_nested(node)):
            varying.update(filter(None, node.output))
            yield node


def _last_absorbed(
    layer: onnx.NodeProto, node: onnx.NodeProto, readers: dict[str, list[onnx.NodeProto]]
) -> str:
    """After it is named, a blocked convolution may still take in an Add, and then an activation."""
    wanted: list[tuple[str, ...]] = [("Add", "Sum")] * (layer.op_type == "Conv" and len(layer.input) > 3)
    wanted += [(a.s.decode(),) for a in layer.attribute if a.name == "activation"]
    for kinds in wanted:
        following = readers[node.output[0]]
        if len(following) == 1 and following[0].op_type in kinds:
            node = following[0]
    return node.output[0]
