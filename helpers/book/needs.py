"""What a step of a lesson can need from the machine."""

import importlib.util
import shutil
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from helpers.errors import InputError


class Need(NamedTuple):
    description: str
    is_met: Callable[[], bool]


def _gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def _tensorrt() -> bool:
    from helpers.engines import tensorrt_installed

    return tensorrt_installed()


def _backend(name: str) -> bool:
    from helpers.backends import available_backends

    return name in available_backends()


def _triton() -> bool:
    # Triton compiles a small launcher in C for each kernel.
    compiler = shutil.which("gcc") or shutil.which("clang")
    return bool(_backend("tensorrt") and importlib.util.find_spec("triton") and compiler)


def _full_tensorrt() -> bool:
    from helpers.engines.library import is_rtx

    return _triton() and not is_rtx()


def _compiler() -> bool:
    from helpers.sessions.cpp import compiler_found

    return compiler_found()


def _cpp() -> bool:
    from helpers.sessions.cpp import toolchain_found

    return toolchain_found()


NEEDS = {
    "gpu": Need("an NVIDIA GPU", _gpu),
    "tensorrt": Need("TensorRT, which exists for Linux and Windows", _tensorrt),
    "engine": Need("an NVIDIA GPU with TensorRT", lambda: _backend("tensorrt")),
    "ort-cuda": Need("an NVIDIA GPU with onnxruntime-gpu", lambda: _backend("ort-cuda")),
    "triton": Need("an NVIDIA GPU with TensorRT, Triton (Linux only) and a C compiler", _triton),
    "full-tensorrt": Need(
        "an NVIDIA GPU with Triton and full TensorRT, not TensorRT for RTX", _full_tensorrt
    ),
    "compiler": Need("CMake and a C++ compiler", _compiler),
    "cpp": Need("CMake, a C++ compiler and ONNX Runtime's headers", _cpp),
}
GPU_NEEDS = ("gpu", "engine", "ort-cuda", "triton")


@cache
def machine_has(need: str) -> bool:
    if need not in NEEDS:
        raise InputError(f"A step can need one of {', '.join(NEEDS)}, not {need!r}.")
    return NEEDS[need].is_met()
