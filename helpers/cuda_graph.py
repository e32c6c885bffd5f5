"""Replaying launches as one CUDA graph. Every capture in trtlab is made here."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

from helpers.base import cuda_driver
from helpers.errors import InputError
from helpers.runner import Runner, Tensors, check_input_names

_lock = threading.Lock()  # PyTorch allows one capture at a time in a process.


class CudaGraph:
    """One call of `function`, which must not wait for the GPU. The caller keeps alive what it uses."""

    def __init__(
        self,
        function: Callable[[Tensors], dict[str, torch.Tensor]],
        example: Tensors,
        device: torch.device,
        warmup: int = 3,
    ) -> None:
        # Outside inference mode, nothing could be copied into a tensor that was made inside it.
        with torch.inference_mode(False), torch.no_grad(), torch.cuda.device(device):
            self.inputs = {name: tensor.to(device, copy=True) for name, tensor in example.items()}
            self.graph = torch.cuda.CUDAGraph()
            for _ in range(warmup):
                function(self.inputs)
            stream = _capture_stream(device, torch.cuda.current_stream(device).cuda_stream)
            # Other threads go on pinning memory and waiting for events meanwhile.
            with (
                _capturing(),
                torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"),
            ):
                self._outputs = function(self.inputs)

    def replay(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        """The inputs must have the example's `signature`. The next replay overwrites the outputs."""
        for name, buffer in self.inputs.items():
            if inputs[name] is not buffer:
                buffer.copy_(inputs[name].detach())
        self.graph.replay()
        return self._outputs

    def run(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        """A replay whose outputs are the caller's to keep."""
        return {name: tensor.clone() for name, tensor in self.replay(inputs).items()}


class GraphedRunner(CudaGraph):
    """Wraps an `EngineRunner` or a `TorchRunner` on a GPU, for inputs shaped like `example`.

    Unlike other runners, it returns the same tensors each time: the next call overwrites them.
    """

    def __init__(self, runner: Runner, example: Tensors) -> None:
        self.backend, self.device = runner.backend, runner.device
        self._runner = runner  # The graph uses its memory.
        super().__init__(runner, example, runner.device)

    def __call__(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        check_input_names(inputs, self.inputs)
        for name, buffer in self.inputs.items():
            if (inputs[name].dtype, inputs[name].shape) != (buffer.dtype, buffer.shape):
                raise InputError(
                    f"Input {name!r} was captured as {_show(buffer)}, not {_show(inputs[name])}."
                )
        return self.replay(inputs)


def signature(tensors: Tensors) -> Hashable:
    """What a graph is tied to. Calls with the same signature can share one."""
    return frozenset((name, tensor.dtype, tensor.shape) for name, tensor in tensors.items())


def can_capture(launch: Callable[[], object], stream: torch.cuda.Stream) -> bool:
    """Whether a library's `launch` on that stream can go into a graph. A loop or a branch may not."""
    with _capturing(), torch.cuda.device(stream.device):
        stream.synchronize()
        return cuda_driver.can_capture(launch, stream.cuda_stream)


@contextmanager
def launching_on(stream: torch.cuda.Stream, *, ordinary_edges: bool) -> Iterator[None]:
    """Put a library's launches on its own stream in order with the caller's, captured or not."""
    caller = torch.cuda.current_stream(stream.device)
    stream.wait_stream(caller)
    with torch.cuda.device(stream.device):
        yield
        if ordinary_edges:
            cuda_driver.make_edges_ordinary(stream.cuda_stream)
    caller.wait_stream(stream)


@contextmanager
def between_captures() -> Iterator[None]:
    """For work on another thread that may wait for the whole GPU, which would invalidate a capture."""
    with _lock:
        yield


@contextmanager
def _capturing() -> Iterator[None]:
    """The garbage collector waits: an old engine that freed its memory now would invalidate the capture."""
    with _lock:
        collects = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collects:
                gc.enable()


@cache  # cuBLAS keeps a workspace for each stream that it meets.
def _capture_stream(device: torch.device, caller: int) -> torch.cuda.Stream:
    """One for each caller's stream: graphs that may replay at once must not share that workspace."""
    return torch.cuda.Stream(device)


def _show(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {tuple(tensor.shape)}"
