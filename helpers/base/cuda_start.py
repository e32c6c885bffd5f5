"""Starting CUDA while PyTorch is imported. The driver needs no GIL for it."""

import importlib.util
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_void_p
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


def _start(with_context: bool) -> None:
    with suppress(OSError, LabError):  # PyTorch will meet the same failure, and `gpu.py` explains it.
        call("cuInit", 0)
        if with_context:
            call("cuDeviceGet", byref(device := c_int()), 0)
            call("cuDevicePrimaryCtxRetain", byref(c_void_p()), device)


def _torch_has_cuda() -> bool:
    spec = importlib.util.find_spec("torch")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("lib/*c10_cuda*")))
