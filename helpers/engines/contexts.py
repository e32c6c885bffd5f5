"""An execution context: binding tensors to it, and enqueueing it. PyTorch owns the memory and the streams."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from helpers.base.gpu import rtx_lists_this_gpu
from helpers.base.interrupts import held_interrupts
from helpers.cuda_graph import launching_on
from helpers.engines.late_outputs import late_output
from helpers.engines.library import import_tensorrt, is_rtx
from helpers.engines.messages import Transcript, transcript
from helpers.errors import InputError
from helpers.runner import Tensors

_ALIGNMENT = 256
_TORCH_TYPES = {
    "BF16": torch.bfloat16,
    "BOOL": torch.bool,
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "INT8": torch.int8,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "UINT8": torch.uint8,
}


class Binding(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    """The CPU for a shape tensor, whose values TensorRT reads on the host."""
    is_input: bool


def bindings_of(engine: Any, gpu: torch.device) -> dict[str, Binding]:
    trt = import_tensorrt()
    return {
        name: Binding(
            _TORCH_TYPES[engine.get_tensor_dtype(name).name],
            gpu if engine.get_tensor_location(name) == trt.TensorLocation.DEVICE else torch.device("cpu"),
            engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT,
        )
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
    }


def kernels_race() -> bool:
    """TensorRT for RTX lets a kernel start before the last has ended. On a card that it does not list,
    some then read what is not yet written."""
    return is_rtx() and not rtx_lists_this_gpu()


class Context:
    """Calls an `IExecutionContext`, which is `native`, with one launch for each kernel."""

    def __init__(self, native: Any, bindings: Mapping[str, Binding], stream: torch.cuda.Stream) -> None:
        self.native, self._bindings, self._stream = native, bindings, stream
        self._races, self._has_run = kernels_race(), False
        self._late_outputs: dict[str, Any] = {}
        self._spare = torch.empty(1, device=stream.device)

    def __call__(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        bound = self.bind(inputs)  # Until the caller's stream waits for ours, it must not reuse this memory.
        with launching_on(self._stream, ordinary_edges=self._races):
            self.enqueue()
        return {
            name: bound[name] if name in bound else self._late_outputs[name].take()
            for name, binding in self._bindings.items()
            if not binding.is_input
        }

    def bind(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        """Return the tensors whose addresses it now holds: all but outputs of a data-dependent size."""
        with transcript() as messages:
            bound = {name: self._bind_input(name, tensor, messages) for name, tensor in inputs.items()}
            for name, (dtype, device, is_input) in self._bindings.items():
                if is_input or name in self._late_outputs:
                    continue
                if -1 not in (shape := self._output_shape(name, messages)):
                    bound[name] = self._bind(name, torch.empty(shape, dtype=dtype, device=device), messages)
                    continue
                self._late_outputs[name] = late_output(dtype, self._stream.device)
                if not self.native.set_output_allocator(name, self._late_outputs[name]):
                    raise messages.failure(f"take an allocator for output {name!r}")
        return bound

    def enqueue(self) -> None:
        # RTX compiles and logs during the first call, and its logger would swallow Ctrl-C.
        with nullcontext() if self._has_run else held_interrupts(), transcript() as messages:
            if not self.native.execute_async_v3(self._stream.cuda_stream):
                raise messages.failure("enqueue the engine")
        self._has_run = True

    def separate_layers(self) -> None:
        """Keep kernels from overlapping with no graph: a profiler records an event between any two layers."""
        self._profiler = import_tensorrt().Profiler()  # The context borrows it. It is never asked to report.
        self.native.profiler, self.native.enqueue_emits_profile = self._profiler, False

    def _bind_input(self, name: str, tensor: torch.Tensor, messages: Transcript) -> torch.Tensor:
        dtype, device, _ = self._bindings[name]
        # TensorRT sees only an address, and would read another type's bytes without complaint.
        if tensor.dtype != dtype:
            raise InputError(f"Input {name!r} must be {dtype}, not {tensor.dtype}.")
        if not self.native.set_input_shape(name, tuple(tensor.shape)):
            raise messages.failure(f"take the shape {tuple(tensor.shape)} for input {name!r}")
        tensor = tensor.to(device).contiguous()
        # A slice of a batch is contiguous, but may start anywhere.
        return self._bind(name, tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor, messages)

    def _output_shape(self, name: str, messages: Transcript) -> tuple[int, ...]:
        try:
            return tuple(self.native.get_tensor_shape(name))
        except (RuntimeError, ValueError) as error:  # Each input is in range, but they do not fit together.
            raise messages.failure(f"work out the shape of output {name!r}") from error

    def _bind(self, name: str, tensor: torch.Tensor, messages: Transcript) -> torch.Tensor:
        # An empty tensor, such as a cache before the first token, has the address 0, which means "unset".
        if not self.native.set_tensor_address(name, tensor.data_ptr() or self._spare.data_ptr()):
            raise messages.failure(f"bind {name!r}")
        return tensor
