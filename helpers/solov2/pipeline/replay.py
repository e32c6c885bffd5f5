"""Replaying a chain of small PyTorch calls, each of which would otherwise queue for the GIL."""

from collections.abc import Callable, Hashable

from torch import Tensor

from helpers.cuda_graph import CudaGraph, signature
from helpers.runner import Tensors

_CALLS_BEFORE_CAPTURE = 16  # A shorter run would not win back the time that capturing takes.


class Replayed:
    """Stands in for `function`, and keeps a `CudaGraph` of the last kind of call that was often repeated.

    The function takes tensors and hashable settings by name, and returns named tensors. The next call may
    overwrite those.
    """

    def __init__(self, function: Callable[..., dict[str, Tensor]], enabled: bool = True) -> None:
        self._function, self._enabled = function, enabled
        self._graph: CudaGraph | None = None
        self._captured: Hashable = None
        self._latest: Hashable = None
        self._repeats = 0

    def __call__(self, tensors: Tensors, **settings: Hashable) -> dict[str, Tensor]:
        def call(inputs: Tensors) -> dict[str, Tensor]:
            return self._function(**inputs, **settings)

        device = next(iter(tensors.values())).device
        if not (self._enabled and device.type == "cuda"):
            return call(tensors)
        kind = signature(tensors), *settings.items()
        self._repeats, self._latest = self._repeats + 1 if kind == self._latest else 0, kind
        if self._repeats == _CALLS_BEFORE_CAPTURE and kind != self._captured:
            self._graph = None  # Its memory serves the next.
            self._graph, self._captured = CudaGraph(call, tensors, device, warmup=0), kind
        if self._graph and kind == self._captured:
            return self._graph.replay(tensors)
        return call(tensors)
