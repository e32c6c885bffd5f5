"""An ONNX graph with static shapes, written one node at a time."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from helpers.graphs.export import MODULE_SCOPES, OPSET

_IR_VERSION = 10
_LONGEST_SHAPE = 16  # Shape inference gets the values of constants up to this size.


@dataclass
class Node:
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    name: str
    scopes: list[str]


class Recording:
    """Tensors are known by their names. ONNX's shape inference gives each its type."""

    def __init__(self) -> None:
        self.types: dict[str, onnx.TypeProto] = {}
        self.producers: dict[str, Node] = {}
        self.scopes: list[str] = []
        """The modules that are running, the outermost first."""
        self._inputs: list[str] = []
        self.constants: dict[str, np.ndarray] = {}
        self._unnamed: dict[tuple, str] = {}
        self._nodes: dict[str, Node] = {}

    def input(self, name: str, example: np.ndarray) -> str:
        self._inputs.append(name)
        return self._declare(name, example)

    def constant(self, values: np.ndarray, name: str | None = None) -> str:
        if name is None:
            content = values.dtype, values.shape, values.tobytes()
            name = self._unnamed.setdefault(content, f"constant_{len(self._unnamed)}")
        self.constants[name] = values
        return self._declare(name, values)

    def node(self, operator: str, inputs: list[str], attributes: dict[str, Any], outputs: int) -> list[str]:
        """The names of its outputs. A node that is there already is not written again."""
        if (key := repr((operator, inputs, attributes))) not in self._nodes:
            first = f"{operator.lower()}_{len(self._nodes)}"
            names = [first, *(f"{first}_{number}" for number in range(1, outputs))]
            self._nodes[key] = node = Node(operator, inputs, names, attributes, first, self.scopes.copy())
            self.producers |= dict.fromkeys(names, node)
            self.types |= self._infer(node)
        return self._nodes[key].outputs

    def finish(self, outputs: Mapping[str, str]) -> onnx.ModelProto:
        """The model that computes these tensors, each under the name that it maps to."""
        self._fold_batch_norms(
            Counter([*outputs, *(x for node in self._nodes.values() for x in node.inputs)])
        )
        nodes: list[Node] = []
        needed = set(outputs)
        for node in reversed(self._nodes.values()):
            if needed.intersection(node.outputs):
                nodes.insert(0, node)
                needed.update(node.inputs)

        def described(names: list[str]) -> list[onnx.ValueInfoProto]:
            return [helper.make_value_info(outputs.get(name, name), self.types[name]) for name in names]

        constants = [name for name in self.constants if name in needed]
        inner = [name for node in nodes for name in node.outputs if name not in outputs]
        graph = helper.make_graph(
            [_as_proto(node, outputs) for node in nodes],
            "main_graph",
            described(self._inputs),
            described(list(outputs)),
            value_info=described(constants + inner),
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="trtlab")
        for name in constants:  # Made in place, which saves a copy of the weights.
            element, values = self.types[name].tensor_type.elem_type, self.constants[name]
            content = numpy_helper.tobytes_little_endian(values)
            model.graph.initializer.add(name=name, data_type=element, dims=values.shape, raw_data=content)
        return model

    def _declare(self, name: str, values: np.ndarray) -> str:
        element = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.types[name] = helper.make_tensor_type_proto(element, values.shape)
        return name

    def _infer(self, node: Node) -> dict[str, onnx.TypeProto]:
        small = (x for x in node.inputs if x in self.constants and self.constants[x].size <= _LONGEST_SHAPE)
        return onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.operator, OPSET),
            _as_proto(node, {}),
            {name: self.types[name] for name in node.inputs if name},
            {name: numpy_helper.from_array(self.constants[name], name) for name in small},
        )

    def _fold_batch_norms(self, readers: Counter[str]) -> None:
        """Each goes into the weights of the convolution before it, unless those are shared."""
        for norm in (node for node in self._nodes.values() if node.operator == "BatchNormalization"):
            conv = self.producers.get(norm.inputs[0])
            if not (conv and conv.operator == "Conv" and len(conv.inputs) == 2):
                continue
            x, weight = conv.inputs
            if readers[weight] == readers[norm.inputs[0]] == 1:
                gain, shift, mean, variance = (self.constants[name] for name in norm.inputs[1:])
                scale = gain / np.sqrt(variance + norm.attributes["epsilon"])
                self.constant(self.constants[weight] * scale[:, None, None, None], weight)
                bias = self.constant(shift - mean * scale, f"{weight}_bias")
                conv.inputs, conv.outputs, norm.outputs = [x, weight, bias], norm.outputs, []


def _as_proto(node: Node, renamed: Mapping[str, str]) -> onnx.NodeProto:
    inputs, outputs = ([renamed.get(name, name) for name in names] for names in (node.inputs, node.outputs))
    proto = helper.make_node(node.operator, inputs, outputs, f"node_{node.name}", **node.attributes)
    proto.metadata_props.add(key=MODULE_SCOPES, value=repr([*node.scopes, node.name]))
    return proto
