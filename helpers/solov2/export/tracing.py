"""SOLOv2's own `forward` to ONNX, in a fraction of a second.

Every new shape of frame waits for an export, and PyTorch's exporter takes ten seconds or more. With static
shapes and a few dozen functions, it is enough to write each call down as it is made. Whatever does not
depend on the input is computed, and becomes a constant.
"""

import copy
from collections.abc import Sequence

import onnx
import torch
from torch import nn

from helpers.runner import Tensors
from helpers.solov2.export.operators import Writer
from helpers.solov2.export.recording import Recording


@torch.no_grad()
def trace(module: nn.Module, inputs: Tensors, output_names: Sequence[str]) -> onnx.ModelProto:
    """The module in evaluation mode, for inputs of the examples' shapes."""
    weights = dict(module.named_parameters()) | dict(module.named_buffers())
    # The copy takes the hooks and the mode, and shares the weights.
    module = copy.deepcopy(module, {id(weight): weight for weight in weights.values()}).eval()
    recording = Recording()

    def leave(*_: object) -> None:
        recording.scopes.pop()

    for name, part in module.named_modules():
        part.register_forward_pre_hook(lambda *_, name=name: recording.scopes.append(name))
        part.register_forward_hook(leave)
    writer = Writer(recording, weights)
    outputs = module(*(writer.traced(recording.input(name, x.numpy())) for name, x in inputs.items()))
    return recording.finish({x.value: name for x, name in zip(outputs, output_names, strict=True)})
