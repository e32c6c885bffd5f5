"""The parts of CUDA's stream capture that PyTorch does not offer. A stream is its handle, `cuda_stream`."""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from helpers.errors import LabError

_THREAD_LOCAL = 1  # CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


def can_capture(launch: Callable[[], object], stream: int) -> bool:
    """A launch that waits for the GPU cannot be captured. Only a trial tells, and it runs nothing.

    The trial goes straight to the driver: a capture that fails leaves PyTorch's own state broken.
    """
    graph = c_void_p()
    _call("cuStreamBeginCapture_v2", c_void_p(stream), _THREAD_LOCAL)
    try:
        launch()
    except LabError:
        return False
    finally:
        failed = _driver().cuStreamEndCapture(c_void_p(stream), byref(graph))
        if graph:
            _call("cuGraphDestroy", graph)
    return not failed


def make_edges_ordinary(stream: int) -> None:
    """If the stream is being captured, make each kernel so far wait until those before it have ended.

    Programmatic dependent launch lets a kernel start earlier. In a graph, that is an edge with data.
    """
    status, graph, count = c_int(), c_void_p(), c_size_t()
    _call("cuStreamGetCaptureInfo_v3", c_void_p(stream), byref(status), None, byref(graph), None, None, None)
    if not graph:
        return
    _call("cuGraphGetEdges_v2", graph, None, None, None, byref(count))
    if not count.value:
        return
    sources, targets, data = ((kind * count.value)() for kind in (c_void_p, c_void_p, c_uint64))
    _call("cuGraphGetEdges_v2", graph, sources, targets, data, byref(count))
    _call("cuGraphRemoveDependencies_v2", graph, sources, targets, data, count)
    _call("cuGraphAddDependencies_v2", graph, sources, targets, None, count)


def _call(function: str, *arguments: Any) -> None:
    if error := getattr(_driver(), function)(*arguments):
        raise LabError(f"CUDA's {function} failed with error {error}. `trtlab doctor` checks the driver.")


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
