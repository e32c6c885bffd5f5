"""The PyTorch functions that SOLOv2 calls, each as ONNX nodes, in the form that PyTorch's exporter writes.

A translation takes only the arguments that it honours, so any other raises.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from helpers.solov2.export.recording import Recording

_PAD_MODES = {"constant": "constant", "replicate": "edge"}
_RESIZE_MODES: dict[str, dict[str, Any]] = {
    "nearest": {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "bilinear": {"mode": "linear", "coordinate_transformation_mode": "half_pixel"},
}
_DESCRIBING = ("__get__", "__len__", "dim", "size")


class Traced(Tensor):
    """Stands for a tensor that depends on the input. It has a shape and a type, and no values."""

    writer: "Writer"
    value: str

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if name in _DESCRIBING:
                found = function(*args, **kwargs)
                if not isinstance(found, Tensor):
                    return found
            if name not in _TRANSLATIONS:
                raise NotImplementedError(f"{__name__} has no translation of {name}.")
            given = (x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg]))
            writer = next(x.writer for x in given if isinstance(x, Traced))
            return _TRANSLATIONS[name](writer, *args, **kwargs)


class Writer:
    """`op("Add", x, y)` records a node. A list becomes an int64 constant, and any other tensor a constant."""

    def __init__(self, recording: Recording, weights: dict[str, Tensor]) -> None:
        self.recording = recording
        self._names = {id(weight): name for name, weight in weights.items()}

    def __call__(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = self.recording.node(operator, list(map(self._name, inputs)), attributes, outputs)
        return self.traced(names[0]) if outputs == 1 else tuple(map(self.traced, names))

    def traced(self, name: str) -> Traced:
        described = self.recording.types[name].tensor_type
        element = torch.from_numpy(np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(described.elem_type)))
        tensor = element.expand([size.dim_value for size in described.shape.dim]).as_subclass(Traced)
        tensor.writer, tensor.value = self, name
        return tensor

    def _name(self, x: Tensor | Sequence[int] | None) -> str:
        if isinstance(x, Traced):
            return x.value
        if isinstance(x, Tensor):
            return self.recording.constant(x.detach().cpu().numpy(), self._names.get(id(x)))
        return "" if x is None else self.recording.constant(np.array(x, np.int64))


def _cast(op: Writer, x: Any, dtype: torch.dtype) -> Tensor:
    if not isinstance(x, Traced):
        return torch.as_tensor(x, dtype=dtype)
    element = onnx.helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)
    return x if x.dtype == dtype else op("Cast", x, to=element)


def _unary(operator: str, op: Writer, x: Tensor) -> Tensor:
    return op(operator, x)


def _binary(operator: str, op: Writer, left: Any, right: Any) -> Tensor:
    dtype = torch.result_type(left, right)
    _require(operator != "Div" or dtype.is_floating_point, "a division of integers")
    return op(operator, _cast(op, left, dtype), _cast(op, right, dtype))


def _reduce(operator: str, op: Writer, x: Tensor, dim: int) -> Tensor:
    return op(operator, x, [dim], keepdims=0)


def _relu(op: Writer, x: Tensor, inplace: bool) -> Tensor:
    _require(not inplace, "a ReLU in place")
    return op("Relu", x)


def _pair(size: int | Sequence[int]) -> list[int]:
    return [size, size] if isinstance(size, int) else list(size)


def _window(size: Any, stride: Any, dilation: Any) -> dict[str, Any]:
    return {"kernel_shape": _pair(size), "strides": _pair(stride), "dilations": _pair(dilation)}


def _conv2d(
    op: Writer,
    x: Traced,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    pads = _pair(padding) * 2
    before = op.recording.producers.get(x.value)
    if before and before.operator == "Pad" and before.attributes["mode"] == "constant":
        added = op.recording.constants[before.inputs[1]].reshape(2, 4)
        if not added[:, :2].any() and added.min() >= 0:
            x, pads = op.traced(before.inputs[0]), (added[:, 2:].flatten() + pads).tolist()
    inputs = (x, weight) if bias is None else (x, weight, bias)
    return op("Conv", *inputs, pads=pads, group=groups, **_window(weight.shape[2:], stride, dilation))


def _max_pool2d(
    op: Writer, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, **rest: Any
) -> Any:
    _require(not any(rest.values()), f"a max pool with {rest}")
    return op("MaxPool", x, pads=_pair(padding) * 2, **_window(size, stride or size, dilation))


def _batch_norm(
    op: Writer, x: Tensor, *statistics: Tensor, weight: Tensor, bias: Tensor, eps: float, **mode: Any
) -> Tensor:
    _require(not mode["training"], "batch normalization in training")
    return op("BatchNormalization", x, weight, bias, *statistics, epsilon=eps)


def _group_norm(op: Writer, x: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    grouped = _reshape(op, x, [len(x), groups, math.prod(x.shape[1:]) // groups])
    normal = op("InstanceNormalization", grouped, torch.ones(groups), torch.zeros(groups), epsilon=eps)
    return op("Add", op("Mul", _reshape(op, normal, x.shape), weight[:, None, None]), bias[:, None, None])


def _interpolate(op: Writer, x: Tensor, size: Any, scale_factor: Any, mode: str, **rest: Any) -> Tensor:
    _require(not any(rest.values()), f"a resize with {rest}")
    if size:
        return op("Resize", x, None, None, [*x.shape[:2], *size], **_RESIZE_MODES[mode])
    return op("Resize", x, None, torch.tensor([1.0, 1.0, scale_factor, scale_factor]), **_RESIZE_MODES[mode])


def _pad(op: Writer, x: Tensor, pad: Sequence[int], mode: str, value: float | None) -> Tensor:
    _require(not value, "padding with a value")
    backwards = [*pad, *[0] * (2 * x.ndim - len(pad))]  # PyTorch lists the last axis first.
    return op("Pad", x, [*backwards[-2::-2], *backwards[::-2]], mode=_PAD_MODES[mode])


def _reshape(op: Writer, x: Tensor, shape: Sequence[int]) -> Tensor:
    return op("Reshape", x, list(shape))


def _reshaping(method: str, op: Writer, x: Tensor, *arguments: Any) -> Tensor:
    return _reshape(op, x, getattr(x, method)(*arguments).shape)


def _pixel_unshuffle(op: Writer, x: Tensor, side: int) -> Tensor:
    batch, channels, rows, columns = *x.shape[:2], x.shape[2] // side, x.shape[3] // side
    tiles = _permute(op, _reshape(op, x, [batch, channels, rows, side, columns, side]), 0, 1, 3, 5, 2, 4)
    return _reshape(op, tiles, [batch, channels * side**2, rows, columns])


def _permute(op: Writer, x: Tensor, *order: int) -> Tensor:
    return op("Transpose", x, perm=list(order))


def _transpose(op: Writer, x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return _permute(op, x, *order)


def _slice(op: Writer, x: Tensor, axis: int, part: slice) -> Tensor:
    start, stop, step = part.indices(x.shape[axis])
    return (
        x if (start, stop, step) == (0, x.shape[axis], 1) else op("Slice", x, [start], [stop], [axis], [step])
    )


def _index(op: Writer, x: Tensor, index: Any) -> Tensor:
    parts = list(index) if isinstance(index, tuple) else [index]
    if len(parts) == 1 and isinstance(parts[0], Traced):
        return op("GatherND", x, op("Unsqueeze", parts[0], [-1]))
    _require(all(part in (None, ...) or isinstance(part, slice) for part in parts), "such an index")
    if ... in parts:
        at = parts.index(...)
        parts[at : at + 1] = [slice(None)] * (x.ndim - sum(isinstance(part, slice) for part in parts))
    for axis, part in enumerate(parts):
        x = op("Unsqueeze", x, [axis]) if part is None else _slice(op, x, axis, part)
    return x


def _split(op: Writer, x: Tensor, size: int, dim: int) -> list[Tensor]:
    return [_slice(op, x, dim, slice(start, start + size)) for start in range(0, x.shape[dim], size)]


def _topk(op: Writer, x: Tensor, count: int) -> Any:
    return torch.return_types.topk(op("TopK", x, [count], outputs=2, axis=-1))


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"{__name__} has no translation of {what}.")


_BINARY = {
    "__and__": "And",
    "__eq__": "Equal",
    "__or__": "Or",
    "add": "Add",
    "div": "Div",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "matmul": "MatMul",
    "maximum": "Max",
    "mul": "Mul",
    "sub": "Sub",
}
_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_binary, operator) for name, operator in _BINARY.items()},
    "__getitem__": _index,
    "amax": partial(_reduce, "ReduceMax"),
    "batch_norm": _batch_norm,
    "cat": lambda op, tensors, dim: op("Concat", *tensors, axis=dim),
    "conv2d": _conv2d,
    "exp": partial(_unary, "Exp"),
    "expand": lambda op, x, *sizes: op("Expand", x, [1 if size == -1 else size for size in sizes]),
    "flatten": partial(_reshaping, "flatten"),
    "gather": lambda op, x, dim, index: op("GatherElements", x, index, axis=dim),
    "group_norm": _group_norm,
    "int": partial(_cast, dtype=torch.int32),
    "interpolate": _interpolate,
    "max_pool2d": _max_pool2d,
    "pad": _pad,
    "permute": _permute,
    "pixel_unshuffle": _pixel_unshuffle,
    "relu": _relu,
    "sigmoid": partial(_unary, "Sigmoid"),
    "split": _split,
    "sum": partial(_reduce, "ReduceSum"),
    "to": _cast,
    "topk": _topk,
    "transpose": _transpose,
    "unflatten": partial(_reshaping, "unflatten"),
}
