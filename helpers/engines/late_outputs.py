"""Outputs whose size depends on the data. TensorRT asks for their memory while the engine runs."""

import math
from typing import Any

import torch

from helpers.engines.library import import_tensorrt


def late_output(dtype: torch.dtype, device: torch.device) -> Any:
    """An `IOutputAllocator` for one output. After each run, its `take()` gives the tensor."""
    base: Any = import_tensorrt().IOutputAllocator

    class Allocator(base):
        def __init__(self) -> None:
            base.__init__(self)
            self._memory, self._shape = torch.empty(0), (0,)

        def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, _: int) -> int:
            # PyTorch aligns to 512 bytes. An empty tensor has the address 0, which means failure.
            self._memory = torch.empty(max(size, 1), dtype=torch.uint8, device=device)
            return self._memory.data_ptr()

        def notify_shape(self, name: str, shape: Any) -> None:
            self._shape = tuple(shape)

        def take(self) -> torch.Tensor:
            if not (size := math.prod(self._shape) * dtype.itemsize):
                return torch.empty(self._shape, dtype=dtype, device=device)
            return self._memory[:size].view(dtype).view(self._shape)

    return Allocator()
