"""Starting CUDA while PyTorch is imported. The driver needs no GIL for it."""

import importlib.util
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_void_p
from itertools import takewhile
from pathlib import Path

from helpers.base.cuda_driver import call
from helpers.errors import LabError


@contextmanager
def starting_cuda(*, with_context: bool = True) -> Iterator[None]:
    """Start the driver during the block, and make the first GPU's context, which PyTorch then finds."""
    if not _torch_has_cuda():
        yield
        return
    # Its import sets environment variables, which is not safe while another thread reads them.
    importlib.import_module("numpy")
    thread = threading.Thread(target=_start, args=[with_context], daemon=True)
    thread.start()
    try:
        yield
    finally:
        thread.join()


def visible_gpus() -> list[str]:
    """Each as CUDA_VISIBLE_DEVICES takes it. It waits neither for CUDA nor for PyTorch."""
    if not _torch_has_cuda():
        return []
    installed = list(map(str, range(_count_gpus())))
    if not installed or (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return installed
    names = map(str.strip, listed.split(","))  # CUDA stops at the first that is no GPU.
    return list(takewhile(lambda name: name in installed or name.startswith(("GPU-", "MIG-")), names))


def _count_gpus() -> int:
    import pynvml as nvml

    with suppress(nvml.NVMLError):
        nvml.nvmlInit()
        return int(nvml.nvmlDeviceGetCount())
    return 0


def _start(with_context: bool) -> None:
    with suppress(OSError, LabError):  # PyTorch will meet the same failure, and `gpu.py` explains it.
        call("cuInit", 0)
        if with_context:
            call("cuDeviceGet", byref(device := c_int()), 0)
            call("cuDevicePrimaryCtxRetain", byref(c_void_p()), device)


def _torch_has_cuda() -> bool:
    spec = importlib.util.find_spec("torch")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("lib/*c10_cuda*")))
