"""Masks only for the candidates that can be kept. A GPU needs fixed shapes, and a CPU does not.

Most of a frame's candidates score too low, and their masks take a tenth of the time in INT8.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from helpers.solov2.model.decoding import LOWEST_CATEGORY_SCORE, MOST_INSTANCES


def skip_dropped_candidates(graph: onnx.GraphProto) -> None:
    """Edit the graph of a `Decoder` that is not exhaustive. Only the masks with a score of 0 change."""
    producers = {name: node for node in graph.node for name in node.output}
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.value_info}
    scores = next(node for node in graph.node if node.op_type == "TopK").output[0]  # The best come first.
    if (candidates := shapes[scores][1].dim_value) <= MOST_INSTANCES:
        return
    logits, overlaps = (node for node in graph.node if node.op_type == "MatMul")
    picked = producers[producers[graph.output[-1].name].input[0]]
    nodes: list[onnx.NodeProto] = []

    def op(operator: str, *inputs: str | np.ndarray | list[int], output: str = "", **attributes: Any) -> str:
        output = output or f"live_{len(nodes)}"
        names = [x if isinstance(x, str) else f"{output}_{place}" for place, x in enumerate(inputs)]
        for name, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
        nodes.append(helper.make_node(operator, names, [output], f"node_{output}", **attributes))
        return output

    for node in graph.node:
        if node is logits:
            live = op("Greater", scores, np.array(LOWEST_CATEGORY_SCORE, np.float32))
            counts = op("ReduceSum", op("Cast", live, to=onnx.TensorProto.INT64), [1], keepdims=0)
            count = op("Max", op("ReduceMax", counts), [1])
            dropped = op("Sub", [candidates], count)
            op("MatMul", op("Slice", node.input[0], [0], count, [1]), node.input[1], output=node.output[0])
        elif node is overlaps or node.op_type == "ReduceSum":
            short = op(node.op_type, *node.input, **{entry.name: entry.i for entry in node.attribute})
            ends = [0, 0, 0, 0, 1, 1] if node is overlaps else [0, 0, 0, 1]
            op("Pad", short, op("Mul", dropped, ends), output=node.output[0])
        elif node is picked:
            rows = op("Min", producers[node.input[1]].input[0], op("Sub", count, [1]))
            op("GatherND", node.input[0], rows, output=node.output[0], batch_dims=1)
        else:
            nodes.append(node)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
