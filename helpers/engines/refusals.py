"""Every node that TensorRT's parser refuses.

The parser often stops at the first. So each refused node is cut out, its outputs become inputs of the
graph, and the rest is parsed again.
"""

import copy
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import onnx
import onnx.inliner

from helpers.engines.parsing import new_parser, parse_into, shape_inputs
from helpers.graphs.io.nodes import name_nodes, with_nested


@dataclass(frozen=True)
class Refusal:
    node: str
    """Empty when the parser blames no node, as for an input of a type that it lacks."""
    operator: str
    reason: str
    log: str = field(default="", compare=False)
    """The parser's error in full. Empty for a node that it never reached."""


@dataclass
class Parse:
    refused: list[Refusal] = field(default_factory=list)
    unexamined: int = 0
    """Nodes that could not be tried, because they follow a refused node whose output type is unknown."""
    shape_inputs: list[str] = field(default_factory=list)
    """The inputs that are shape tensors."""


def parse_fully(model: onnx.ModelProto) -> Parse:
    """Parse a model whose nodes have distinct names."""
    result = _parse_once(model)
    if not result.refused:
        return result
    rest = onnx.inliner.inline_local_functions(model) if model.functions else copy.deepcopy(model)
    name_nodes(rest)
    with suppress(onnx.shape_inference.InferenceError):  # A malformed node, which the parser has named.
        rest = onnx.shape_inference.infer_shapes(rest)
    found = _parse_once(rest).refused if model.functions else result.refused
    refused, untried = dict.fromkeys(found or result.refused), []
    while found:
        count = len(rest.graph.node)
        untried += _cut_out(rest.graph, {refusal.node for refusal in found})
        if len(rest.graph.node) in (0, count):
            break
        # An error that blames no node is now more likely to be about the cut than about the model.
        found = [refusal for refusal in _parse_once(rest).refused if refusal.node]
        refused |= dict.fromkeys(found)
    _network, parser = new_parser()
    unknown = [node for node in untried if not parser.supports_operator(node.op_type)]
    refused |= dict.fromkeys(Refusal(n.name, n.op_type, "The parser has no such operator.") for n in unknown)
    return Parse(list(refused), len(untried) - len(unknown))


def _parse_once(model: onnx.ModelProto) -> Parse:
    network, parser = new_parser()
    with parse_into(parser, model) as accepted:
        if accepted:
            return Parse(shape_inputs=shape_inputs(network))
    refused: dict[str, Refusal] = {}
    for error in map(parser.get_error, range(parser.num_errors)):
        detail = " ".join(error.desc().split())
        # For an operator that it knows and never imports, the parser's whole description is "false".
        reason = error.code().name if detail == "false" else f"{error.code().name}: {detail}"
        node = error.node_name()
        refused.setdefault(node, Refusal(node, error.node_operator(), reason, str(error)))
    return Parse(list(refused.values()) or [Refusal("", "", "The parser gave no reason.")])


def _cut_out(graph: onnx.GraphProto, names: Collection[str]) -> list[onnx.NodeProto]:
    """Remove the named nodes. Also remove, and return, those that are left without a typed input."""
    typed = {v.name: v for v in (*graph.value_info, *graph.output) if v.type.tensor_type.HasField("shape")}
    kept, stranded = [], []
    cut: set[str] = set()
    lost: set[str] = set()
    for node in graph.node:
        family = list(with_nested(node))
        if not any(member.name in names for member in family):
            if not any(lost.intersection(member.input) for member in family):
                kept.append(node)
                continue
            stranded.append(node)
        for output in filter(None, node.output):
            cut.add(output)
            if output in typed:
                graph.input.append(typed[output])
            else:
                lost.add(output)
    outputs = [output for output in graph.output if output.name not in cut]
    del graph.node[:], graph.output[:]
    graph.node.extend(kept)
    graph.output.extend(outputs)
    return stranded
