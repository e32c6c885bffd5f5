"""3x3 convolutions by Winograd's method (Lavin and Gray, 2016), with a quarter of the multiplications.

A 6x6 tile of the input gives a 4x4 tile of the output. Transformed, each of the tile's 36 places is one
matrix product over the channels.
"""

import math
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view
from onnx_ir.passes import common as passes

_OF_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_OF_WEIGHTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OF_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_PLACES = 6 * 6
# Below these, moving the tiles or the weights costs what the multiplications save.
_LEAST_CHANNELS, _LEAST_SIDE = 128, 20


def with_winograd(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of an FP32 model with static shapes, in which the convolutions that gain are replaced."""
    from onnxscript.rewriter import RewriteRule, RewriteRuleSet  # Slow, and a cached start has no use for it.

    copy = ir.from_proto(model)
    rules = [RewriteRule(pattern, _replacement, _gains) for pattern in (_conv, _conv_with_bias)]
    RewriteRuleSet(rules).apply_to_model(copy)
    # Convolutions that shared their weights share the transformed ones, which are four times as large.
    passes.CommonSubexpressionEliminationPass(size_limit=_PLACES**2)(copy)
    return ir.to_proto(copy)


def _conv(op: Any, x: Any, weight: Any) -> Any:
    return op.Conv(x, weight, _outputs=["y"])


def _conv_with_bias(op: Any, x: Any, weight: Any, bias: Any) -> Any:
    return op.Conv(x, weight, bias, _outputs=["y"])


def _gains(context: Any, x: Any, weight: Any, y: Any, bias: Any = None) -> bool:
    _, channels, *sides = x.shape
    return (
        weight.shape[1:] == (channels, 3, 3)
        and list(y.shape[2:]) == sides
        and list(y.producer().attributes.get_ints("pads", ())) == [1, 1, 1, 1]
        and min(channels, weight.shape[0]) >= _LEAST_CHANNELS
        and min(sides) >= _LEAST_SIDE
    )


def _replacement(op: Any, x: Any, weight: Any, y: Any, bias: Any = None) -> Any:
    (batch, inputs, height, width), outputs = x.shape, weight.shape[0]

    def constant(values: np.ndarray) -> Any:
        return op.Constant(value=ir.tensor(values))

    def reshape(value: Any, *shape: int) -> Any:
        return op.Reshape(value, op.Constant(value_ints=shape))

    def transform(matrix: Any, tiles: Any) -> Any:
        return op.MatMul(constant(np.kron(matrix, matrix).astype(np.float32)), tiles)

    # ORT folds this when it loads the model, so the file does not grow.
    weights = transform(_OF_WEIGHTS, reshape(op.Transpose(weight, perm=[2, 3, 1, 0]), 3 * 3, -1))
    weights = reshape(weights, _PLACES, inputs, outputs)

    pixels = reshape(op.Transpose(x, perm=[0, 2, 3, 1]), batch, -1, inputs)
    pixels = op.Concat(pixels, constant(np.zeros((batch, 1, inputs), np.float32)), axis=1)
    tiles = op.Gather(pixels, constant(_into_tiles(height, width)), axis=1)
    tiles = transform(_OF_INPUT, reshape(tiles, batch, _PLACES, -1))
    tiles = op.MatMul(reshape(tiles, batch, _PLACES, -1, inputs), weights)
    tiles = transform(_OF_OUTPUT, reshape(tiles, batch, _PLACES, -1))
    pixels = op.Gather(reshape(tiles, batch, -1, outputs), constant(_out_of_tiles(height, width)), axis=1)
    return op.Transpose(pixels if bias is None else op.Add(pixels, bias), perm=[0, 3, 1, 2])


def _into_tiles(height: int, width: int) -> np.ndarray:
    """The pixel at each place of each input tile. The padding is -1, where a pixel of zeros is added."""
    pixels = np.arange(height * width).reshape(height, width)
    padded = np.pad(pixels, [(1, 1 + -height % 4), (1, 1 + -width % 4)], constant_values=-1)
    return sliding_window_view(padded, (6, 6))[::4, ::4].reshape(-1, _PLACES).T


def _out_of_tiles(height: int, width: int) -> np.ndarray:
    """Where each pixel lies in the output, which holds every tile's first place, then every second."""
    down, across = math.ceil(height / 4), math.ceil(width / 4)
    places = np.arange(4 * 4 * down * across).reshape(4, 4, down, across)
    return places.transpose(2, 0, 3, 1).reshape(4 * down, 4 * across)[:height, :width]
