"""Lesson 03: layouts, adding layers and walking a network."""

from random import Random
from typing import Any

import numpy as np

from helpers.book.exercises.case_arrays import by, random_array, random_shape
from helpers.book.exercises.exercise import Answer, Case, Exercise, Facts
from helpers.engines import import_tensorrt, shared_logger
from helpers.engines.library import create_network


def _empty_network() -> Any:
    return create_network(import_tensorrt().Builder(shared_logger()))


def to_nchw(frames: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(frames.transpose(0, 3, 1, 2))


def _try_to_nchw(answer: Answer, frames: np.ndarray) -> Facts:
    result = np.asarray(answer(frames))
    return Facts(shape=result.shape, values=result.astype(float), memory=result.ravel(order="K"))


def _numbered_frames(count: int, rows: int, columns: int) -> Case:
    """Pixel p has the colours (p, 100 + p, 200 + p)."""
    pixels, colours = np.arange(count * rows * columns), np.array([0, 100, 200])
    frames = (pixels.reshape(count, rows, columns, 1) + colours).astype(np.float32)
    planes = pixels.reshape(count, 1, rows, columns) + colours.reshape(3, 1, 1)
    expected = Facts(shape=(count, 3, rows, columns), values=planes, memory=planes.ravel())
    return Case((frames,), expected, f"frames of {by(frames.shape)}")


def _fresh_frames(random: Random, size: int) -> Case:
    return Case((random_array(random, (*random_shape(random, 3, size + 1), 3), range(256)),))


def end_with_softmax(network: Any) -> None:
    logits = network.get_output(0)
    softmax = network.add_softmax(logits)
    softmax.axes = 1 << 1
    softmax.get_output(0).name = "probabilities"
    network.unmark_output(logits)
    network.mark_output(softmax.get_output(0))


def _try_end_with_softmax(answer: Answer, batch: int, name: str, depth: int) -> Facts:
    trt, network = import_tensorrt(), _empty_network()
    logits = network.add_input("features", trt.float32, (batch, 10))
    for _ in range(depth):
        logits = network.add_identity(logits).get_output(0)
    logits.name = name
    network.mark_output(logits)
    answer(network)
    last, axes = network.get_layer(network.num_layers - 1), None
    if last.type == trt.LayerType.SOFTMAX:
        last.__class__ = trt.ISoftMaxLayer
        axes = [axis for axis in range(32) if last.axes >> axis & 1]
    return Facts(
        {
            "last layer": f"{last.type.name} of {last.get_input(0).name}"
            if last.num_inputs
            else last.type.name,
            "axes that add up to 1": axes,
            "network outputs": [network.get_output(index).name for index in range(network.num_outputs)],
            "its result is an output": last.get_output(0).is_network_output,
        }
    )


def _classifier(batch: int, name: str, depth: int) -> Case:
    expected = {
        "last layer": f"SOFTMAX of {name}",
        "axes that add up to 1": [1],
        "network outputs": ["probabilities"],
        "its result is an output": True,
    }
    return Case((batch, name, depth), Facts(expected), f"{batch}×10 {name} from layer {depth - 1}")


def _fresh_classifier(random: Random, size: int) -> Case:
    return _classifier(random.randint(1, 4**size), random.choice(["logits", "scores", "output"]), size)


def _softmax_on_the_batch(network: Any) -> None:
    end_with_softmax(network)
    layer = network.get_layer(network.num_layers - 1)
    layer.__class__ = import_tensorrt().ISoftMaxLayer
    layer.axes = 1


def _softmax_unmarked(network: Any) -> None:
    network.add_softmax(network.get_output(0)).axes = 1 << 1


def _softmax_beside_logits(network: Any) -> None:
    logits = network.get_output(0)
    end_with_softmax(network)
    probabilities = network.get_output(0)
    network.unmark_output(probabilities)
    network.mark_output(logits)
    network.mark_output(probabilities)


def activation_bytes(network: Any) -> int:
    total = 0
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.type.name != "CONSTANT":
            for tensor in map(layer.get_output, range(layer.num_outputs)):
                total += np.prod(tensor.shape) * tensor.dtype.itemsize
    return int(total)


def _try_activation_bytes(answer: Answer, shape: tuple[int, ...], dtype: str, layers: list[str]) -> Any:
    trt, network = import_tensorrt(), _empty_network()
    tensor = network.add_input("x", getattr(trt, dtype), shape)
    weights = []  # The network keeps only their addresses.
    for layer in layers:
        if layer == "ReLU":
            tensor = network.add_activation(tensor, trt.ActivationType.RELU).get_output(0)
        elif layer == "add a constant":
            weights.append(np.ones(tuple(tensor.shape), dtype))
            bias = network.add_constant(tensor.shape, weights[-1]).get_output(0)
            tensor = network.add_elementwise(tensor, bias, trt.ElementWiseOperation.SUM).get_output(0)
        else:
            tensor = network.add_topk(tensor, trt.TopKOperation.MAX, 3, 1 << len(shape) - 1).get_output(0)
    network.mark_output(tensor)
    return answer(network)


_TOP_3 = "TopK of 3, with int32 indices"


def _chain(shape: tuple[int, ...], dtype: str, layers: list[str], expected: Any = ...) -> Case:
    return Case((shape, dtype, layers), expected, " → ".join([f"{by(shape)} {dtype}", *layers]))


def _fresh_chain(random: Random, size: int) -> Case:
    shape = (*random_shape(random, 1 + size // 2, 4), random.randint(3, 12))
    layers = random.choices(["ReLU", "add a constant", _TOP_3], k=size)
    return _chain(shape, random.choice(["float32", "float16"]), layers)


def _miscounting(*, constants: bool = False, first_only: bool = False, itemsize: int = 0) -> Answer:
    return lambda network: sum(
        np.prod(tensor.shape) * (itemsize or tensor.dtype.itemsize)
        for layer in map(network.get_layer, range(network.num_layers))
        if constants or layer.type.name != "CONSTANT"
        for tensor in map(layer.get_output, range(1 if first_only else layer.num_outputs))
    )


EXERCISES = [
    Exercise(
        name="03-to-nchw",
        solution=to_nchw,
        returns="an array of shape N×C×H×W",
        trial=_try_to_nchw,
        cases=[_numbered_frames(1, 2, 4), _numbered_frames(2, 1, 2)],
        fresh_case=_fresh_frames,
        mistakes={
            lambda frames: frames.reshape(len(frames), 3, *frames.shape[1:3]): (
                "`reshape` moves no value, so each channel is a mix of all three colours. Use `transpose`."
            ),
            lambda frames: frames.transpose(0, 3, 1, 2): "`transpose` gives a view: in memory the colours "
            "still alternate, and memory is what an engine reads. Add `np.ascontiguousarray`.",
            lambda frames: frames.swapaxes(1, 3).copy(): "That is NCWH: rows and columns changed places.",
            lambda frames: to_nchw(frames[:1]): "That is the first frame alone. Convert the whole batch.",
        },
        hint="Put the axes in the order 0, 3, 1, 2, and then make the array contiguous.",
    ),
    Exercise(
        name="03-end-with-softmax",
        solution=end_with_softmax,
        returns="nothing",
        trial=_try_end_with_softmax,
        cases=[_classifier(8, "logits", 1)],
        fresh_case=_fresh_classifier,
        fresh_count=12,
        mistakes={
            _softmax_on_the_batch: "This softmax runs down the batch. `axes` is a bit mask, in which axis 1 "
            "is `1 << 1`. Both the default and `axes = 1` mean axis 0 here.",
            _softmax_unmarked: "The builder drops a layer that leads to no output. Name the softmax's "
            "result, pass it to `mark_output`, and pass the logits to `unmark_output`.",
            _softmax_beside_logits: "The logits are still an output, and would need a buffer of their own. "
            "Pass them to `unmark_output`.",
        },
        hint="Give `network.get_output(0)` to `add_softmax` and set the layer's `axes`. Name its "
        "`get_output(0)`, mark that, and unmark the logits.",
    ),
    Exercise(
        name="03-activation-bytes",
        solution=activation_bytes,
        returns="a number of bytes",
        trial=_try_activation_bytes,
        cases=[
            _chain((2, 10), "float32", ["ReLU"], 80),
            _chain((2, 10), "float16", ["ReLU", "ReLU"], 80),
            _chain((2, 10), "float32", ["add a constant"], 80),
            _chain((2, 10), "float32", [_TOP_3], 48),
        ],
        fresh_case=_fresh_chain,
        fresh_count=24,
        mistakes={
            _miscounting(constants=True): "A CONSTANT layer's output is a weight. Leave it out.",
            _miscounting(first_only=True): "A layer may have several outputs: see `layer.num_outputs`.",
            _miscounting(itemsize=4): "Not every value takes four bytes. Use `tensor.dtype.itemsize`.",
            _miscounting(itemsize=1): "That counts values. Multiply by `tensor.dtype.itemsize`.",
        },
        hint="For each output of each layer that is not a CONSTANT, add "
        "`np.prod(tensor.shape) * tensor.dtype.itemsize`.",
    ),
]
