"""The parts of CUDA's driver API that PyTorch does not offer. A stream is its handle, `cuda_stream`."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from itertools import compress
from typing import Any

from helpers.errors import LabError

THREAD_LOCAL, _RELAXED = 1, 2  # CU_STREAM_CAPTURE_MODE_*


def can_capture(launch: Callable[[], object], stream: int) -> bool:
    """A launch that waits for the GPU cannot be captured. Only a trial tells, and it runs nothing.

    The trial goes straight to the driver: a capture that fails leaves PyTorch's own state broken.
    """
    graph = c_void_p()
    call("cuStreamBeginCapture_v2", c_void_p(stream), THREAD_LOCAL)
    try:
        launch()
    except LabError:
        return False
    finally:
        failed = driver().cuStreamEndCapture(c_void_p(stream), byref(graph))
        if graph:
            call("cuGraphDestroy", graph)
    return not failed


def make_edges_ordinary(stream: int) -> None:
    """If the stream is being captured, make each kernel so far wait until those before it have ended.

    Programmatic dependent launch lets a kernel start earlier. In a graph, that is an edge with data.
    """
    status, graph, count = c_int(), c_void_p(), c_size_t()
    call("cuStreamGetCaptureInfo_v3", c_void_p(stream), byref(status), None, byref(graph), None, None, None)
    if not graph:
        return
    call("cuGraphGetEdges_v2", graph, None, None, None, byref(count))
    if not count.value:
        return
    sources, targets, data = ((kind * count.value)() for kind in (c_void_p, c_void_p, c_uint64))
    call("cuGraphGetEdges_v2", graph, sources, targets, data, byref(count))
    if not driver().cuGraphRemoveDependencies_v2(graph, sources, targets, data, count):
        call("cuGraphAddDependencies_v2", graph, sources, targets, None, count)
        return
    # A graph that allocates memory may lose no edge. A second path, through an empty node, does as well.
    for source, target in compress(zip(sources, targets, strict=True), data):
        between, one = c_void_p(), c_size_t(1)
        call("cuGraphAddEmptyNode", byref(between), graph, byref(c_void_p(source)), one)
        call("cuGraphAddDependencies_v2", graph, byref(between), byref(c_void_p(target)), None, one)


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """Let this thread manage memory during a capture. It still may not wait for the captured stream."""
    mode = c_int(_RELAXED)
    call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", byref(mode))


def enter_context_of(stream: int) -> int | None:
    """Make it this thread's context, and return its handle."""
    call("cuStreamGetCtx", c_void_p(stream), byref(context := c_void_p()))
    call("cuCtxSetCurrent", context)
    return context.value


def copy(source: int, target: int, size: int, stream: int) -> None:
    """Enqueue a copy of so many bytes between two addresses on the GPU."""
    call("cuMemcpyDtoDAsync_v2", c_uint64(target), c_uint64(source), c_size_t(size), c_void_p(stream))


def call(function: str, *arguments: Any) -> None:
    if error := getattr(driver(), function)(*arguments):
        raise LabError(f"CUDA's {function} failed with error {error}. `trtlab doctor` checks the driver.")


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
