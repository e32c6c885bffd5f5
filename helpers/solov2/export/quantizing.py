"""SOLOv2's layers as ONNX Runtime's 8-bit operators, in a fraction of a second.

Every new shape of frame waits for this, and ORT's own quantizer takes several seconds.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional as F

from helpers.sessions.saturation import SEVEN_BIT_WEIGHTS

Range = tuple[float, float]
"""The lowest and the highest value that a tensor is to hold."""
_HIGHEST_LEVEL = 255
_HIGHEST_WEIGHT = 63  # Without VNNI, a CPU's sums saturate unless the weights have 7 bits.
_WITHIN_RANGE = ("MaxPool", "Pad", "Resize", "Slice")  # Of their input.
_ORT_DOMAIN = "com.microsoft"


class Layer(NamedTuple):
    """A node, with a convolution's batch normalization and the ReLU after either."""

    name: str
    """The same for every shape of input. Empty unless it is a convolution or a sum of two."""
    node: onnx.NodeProto
    norm: onnx.NodeProto | None
    relu: onnx.NodeProto | None

    @property
    def nodes(self) -> list[onnx.NodeProto]:
        return [node for node in (self.node, self.norm, self.relu) if node]


class _Quantized(NamedTuple):
    """A uint8 tensor."""

    name: str
    scale: np.ndarray
    zero_point: np.ndarray


def layers_of(graph: onnx.GraphProto) -> list[Layer]:
    reads = Counter(name for node in graph.node for name in node.input)
    only_reader = {name: node for node in graph.node for name in node.input if reads[name] == 1}

    def following(node: onnx.NodeProto, operator: str) -> onnx.NodeProto | None:
        reader = only_reader.get(node.output[0])
        return reader if reader and reader.op_type == operator else None

    layers: list[Layer] = []
    uses: Counter[str] = Counter()
    names: dict[str, str] = {}
    fused: set[str] = set()
    for node in (node for node in graph.node if node.output[0] not in fused):
        name = ""
        if node.op_type == "Conv":
            module = node.input[1].removeprefix("model.").removesuffix(".weight")
            name = f"{module}:{uses[module]}"  # The grids share their convolutions.
            uses[module] += 1
        elif node.op_type == "Add" and node.input[0] in names:
            name = f"{names[node.input[0]]}+"
        norm = following(node, "BatchNormalization") if node.op_type == "Conv" else None
        layers.append(layer := Layer(name, node, norm, following(norm or node, "Relu") if name else None))
        fused.update(part.output[0] for part in layer.nodes)
        if name:
            names[layer.nodes[-1].output[0]] = name
    return layers


class Quantizer:
    """Writes the layers anew. `range_of` gets a name that holds for every shape, and the tensor's own."""

    def __init__(self, model: onnx.ModelProto, range_of: Callable[[str, str], Range]) -> None:
        self._model, self._range_of = model, range_of
        self._stored = {weight.name: weight for weight in model.graph.initializer}
        self._producers = {node.output[0]: node for node in model.graph.node}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._quantized: dict[str, _Quantized] = {}
        self._only_quantized: set[str] = set()

    def add(self, layer: Layer, quantized: bool) -> None:
        node, output = layer.node, layer.nodes[-1].output[0]
        if quantized and node.op_type == "Conv":
            result = self._convolution(layer)
        elif layer.name and node.op_type == "Add" and all(name in self._quantized for name in node.input):
            left, right = (self._quantized[name] for name in node.input)
            result = self._sum(left, right, self._range_of(layer.name, output))
        elif _only_moves(node) and node.input[0] in self._quantized:
            x = self._quantized[node.input[0]]
            result = x._replace(name=self._node(node.op_type, x.name, *node.input[1:], like=node))
        else:
            for name in self._only_quantized.intersection(node.input):
                self._node("DequantizeLinear", *self._quantized[name], output=name)
                self._only_quantized.discard(name)
            self._nodes += layer.nodes
            return
        self._quantized[output] = result
        self._only_quantized.add(output)

    def finish(self) -> onnx.ModelProto:
        source = self._model.graph
        nodes: list[onnx.NodeProto] = []
        needed = {value.name for value in source.output}
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed.update(node.input)
        opsets = [*self._model.opset_import, helper.make_opsetid(_ORT_DOMAIN, 1)]
        graph = helper.make_graph(nodes, source.name, source.input, source.output)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=self._model.ir_version)
        model.graph.initializer.extend(x for x in (*source.initializer, *self._constants) if x.name in needed)
        helper.set_model_props(model, {SEVEN_BIT_WEIGHTS: "1"})
        return model

    def _convolution(self, layer: Layer) -> _Quantized:
        """A range that starts at 0 does the work of a ReLU."""
        source, (weight, bias) = layer.node.input[0], self._folded(layer)
        limits = self._range_of(layer.name, layer.nodes[-1].output[0])
        joined = self._producers[source].input if self._producers[source].op_type == "Concat" else [source]
        x = self._quantize(joined[0], f"{layer.name} input")
        if len(joined) == 1:
            return self._convolve(x, weight, bias, limits, layer.node)
        # On the features' scale, the coordinates would have only a few levels. What they add is a constant.
        coordinates = torch.tensor(self._values(joined[1])[:1])
        added = F.conv2d(coordinates, torch.tensor(weight[:, -2:]), padding=1).numpy()
        low, high = min(added.min(), 0), max(added.max(), 0)
        rest = self._convolve(x, weight[:, :-2], bias, (limits[0] - high, limits[1] - low), layer.node)
        scale, zero_point = _scaling((low, high))
        levels = (np.rint(added / scale) + zero_point).clip(0, _HIGHEST_LEVEL).astype(np.uint8)
        return self._sum(rest, _Quantized(self._constant(levels), scale, zero_point), limits)

    def _convolve(
        self, x: _Quantized, weight: np.ndarray, bias: np.ndarray, limits: Range, like: onnx.NodeProto
    ) -> _Quantized:
        largest = np.maximum(weight.max((1, 2, 3)), -weight.min((1, 2, 3)))
        # The bias is quantized with the products' scale, and must fit 32 bits where the weights are near 0.
        scales = np.maximum(largest / _HIGHEST_WEIGHT, np.abs(bias) / x.scale / 2**30).clip(min=1e-20)
        levels = np.rint(weight / scales[:, None, None, None]).astype(np.int8)
        bias = np.rint(bias / (scales * x.scale)).astype(np.int32)
        zeros, scaling = np.zeros(len(scales), np.int8), _scaling(limits)
        return _Quantized(
            self._node("QLinearConv", *x, levels, scales, zeros, *scaling, bias, like=like), *scaling
        )

    def _sum(self, left: _Quantized, right: _Quantized, limits: Range) -> _Quantized:
        scaling = _scaling(limits)
        return _Quantized(self._node("QLinearAdd", *left, *right, *scaling, domain=_ORT_DOMAIN), *scaling)

    def _quantize(self, tensor: str, name: str) -> _Quantized:
        if tensor not in self._quantized:
            source = tensor
            while source not in self._quantized and self._producers[source].op_type in _WITHIN_RANGE:
                source = self._producers[source].input[0]
            known = self._quantized.get(source)
            scaling = known[1:] if known else _scaling(self._range_of(name, tensor))
            self._quantized[tensor] = _Quantized(self._node("QuantizeLinear", tensor, *scaling), *scaling)
        return self._quantized[tensor]

    def _folded(self, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
        """A convolution's weight and bias, with its batch normalization in them."""
        weight, *given = map(self._values, layer.node.input[1:])
        bias = given[0] if given else np.zeros(len(weight), np.float32)
        if not layer.norm:
            return weight, bias
        gain, shift, mean, variance = map(self._values, layer.norm.input[1:])
        scale = gain / np.sqrt(variance + helper.get_node_attr_value(layer.norm, "epsilon"))
        return weight * scale[:, None, None, None], shift + (bias - mean) * scale

    def _values(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self._stored[name])

    def _node(
        self, operator: str, *inputs: str | np.ndarray, like: onnx.NodeProto | None = None, **options: Any
    ) -> str:
        output = options.pop("output", f"{operator.lower()}_{len(self._nodes)}_uint8")
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        node = helper.make_node(operator, names, [output], f"node_{output}", **options)
        node.attribute.extend(like.attribute if like else ())
        self._nodes.append(node)
        return output

    def _constant(self, values: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(values, name := f"quantized_{len(self._constants)}"))
        return name


def _only_moves(node: onnx.NodeProto) -> bool:
    """A bilinear resize stays in FP32: in 8 bits, ORT's takes five times as long."""
    if node.op_type == "Resize":
        return helper.get_node_attr_value(node, "mode") == b"nearest"
    return node.op_type in ("Pad", "Slice")


def _scaling(limits: Range) -> tuple[np.ndarray, np.ndarray]:
    """The scale and the zero point. Padding needs a level at exactly 0."""
    low, high = min(limits[0], 0), max(limits[1], 1e-6)
    scale = (high - low) / _HIGHEST_LEVEL
    return np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)
