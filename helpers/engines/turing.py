"""What NVIDIA's support matrix rules out for TensorRT for RTX on Turing, and the builder takes all the same.

Such an engine gives zeros, does not start, or ends the process.
"""

from typing import Any

from helpers.errors import TensorRTError

_PRODUCTS = ("MATRIX_MULTIPLY", "EINSUM", "ATTENTION_INPUT")
_NEWER_TYPES = ("BF16", "FP8", "FP4", "INT4")
_FULL = "Use full TensorRT, which `python lab.py install` adds, or the backend ort-cuda."


def refuse_what_turing_lacks(network: Any) -> None:
    for layer in map(network.get_layer, range(network.num_layers)):
        if lack := _lack(layer):
            raise TensorRTError(
                f"On a Turing GPU, TensorRT for RTX does not support {lack[0]}, and layer {layer.name!r} "
                f"would give wrong results or none. {lack[1]}"
            )


def _lack(layer: Any) -> tuple[str, str] | None:
    """What the layer needs, and the way out."""
    inputs = [tensor for tensor in map(layer.get_input, range(layer.num_inputs)) if tensor is not None]
    types = {tensor.dtype.name for tensor in [*inputs, *map(layer.get_output, range(layer.num_outputs))]}
    if newer := types.intersection(_NEWER_TYPES):
        return min(newer), "Build the model in FP16, with --precision fp16, from an export in FP32."
    if layer.type.name in _PRODUCTS and len(inputs) > 1 and inputs[0].dtype.name == "FLOAT":
        advice = f"Build with --precision fp16, and keep no product in FP32. Or: {_FULL}"
        return "FP32 matrix products", advice
    if layer.type.name == "CONVOLUTION" and len(inputs[0].shape) == 5:
        return "3D convolutions", _FULL
    return None
