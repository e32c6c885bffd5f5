"""What a step of a lesson can need from the machine, and how to add it."""

import importlib.util
import shutil
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from helpers.base.gpu import gpu_usable
from helpers.book.extras import language_model, packages, triton_server
from helpers.doctor import install_advice
from helpers.errors import InputError


class Need(NamedTuple):
    description: str
    is_met: Callable[[], bool]
    advice: Callable[[], str] = lambda: "`trtlab doctor` says what this machine has."
    """What is missing, and the command that adds it."""
    rests_on: tuple[str, ...] = ()
    """Needs that must be met too. They are asked first, and their advice comes first."""


def _tensorrt() -> bool:
    from helpers.engines import tensorrt_installed

    return tensorrt_installed()


def _rtx() -> bool:
    return _tensorrt() and importlib.util.find_spec("tensorrt_rtx") is not None


def _backend(name: str) -> bool:
    from helpers.backends import available_backends

    return name in available_backends()


def _triton() -> bool:
    # Triton compiles a small launcher in C for each kernel.
    compiler = shutil.which("gcc") or shutil.which("clang")
    return bool(importlib.util.find_spec("triton") and compiler)


def _full_engine() -> bool:
    from helpers.engines.library import is_rtx

    return _backend("tensorrt") and not is_rtx()


def _compiler() -> bool:
    from helpers.sessions.cpp import compiler_found

    return compiler_found()


def _cpp() -> bool:
    from helpers.sessions.cpp import toolchain_found

    return toolchain_found()


def need_of_extra(name: str) -> Need:
    return Need(
        packages.EXTRAS[name].title, lambda: packages.is_installed(name), lambda: packages.advice_for(name)
    )


NEEDS: dict[str, Need] = {
    "gpu": Need("an NVIDIA GPU", gpu_usable, install_advice.for_gpu),
    "tensorrt": Need("TensorRT, which exists for Linux and Windows", _tensorrt, install_advice.for_tensorrt),
    "rtx": Need("TensorRT for RTX, which exists for Linux and Windows", _rtx, install_advice.for_tensorrt),
    "engine": Need(
        "an NVIDIA GPU with TensorRT", lambda: _backend("tensorrt"), install_advice.for_tensorrt, ("gpu",)
    ),
    "ort-cuda": Need(
        "an NVIDIA GPU with onnxruntime-gpu",
        lambda: _backend("ort-cuda"),
        install_advice.for_ort_cuda,
        ("gpu",),
    ),
    "triton": Need(
        "an NVIDIA GPU with TensorRT, Triton (Linux only) and a C compiler",
        _triton,
        install_advice.for_triton,
        ("engine",),
    ),
    "full-engine": Need(
        "an NVIDIA GPU with full TensorRT, not TensorRT for RTX",
        _full_engine,
        install_advice.for_full_tensorrt,
        ("gpu",),
    ),
    "full-tensorrt": Need(
        "an NVIDIA GPU with Triton and full TensorRT, not TensorRT for RTX",
        _full_engine,
        install_advice.for_full_tensorrt,
        ("triton",),
    ),
    "compiler": Need("CMake and a C++ compiler", _compiler, install_advice.for_compiler),
    "cpp": Need("CMake, a C++ compiler and ONNX Runtime's headers", _cpp, install_advice.for_cpp),
    "language-model": Need(
        "a language model in Transformers",
        language_model.chosen_model_is_here,
        lambda: "a language model. The lesson's cell `fetch_model(...)` downloads one, or takes a folder.",
        ("transformers",),
    ),
    **{name: need_of_extra(name) for name in packages.EXTRAS},
    "triton-server": Need("Triton Inference Server", triton_server.can_serve, triton_server.advice),
}
GPU_NEEDS = ("gpu", "engine", "ort-cuda", "triton")


@cache
def machine_has(need: str) -> bool:
    """Whether `%needs NEED` is met here. `need` is such as `gpu`, or several, as in `ort-cuda,cpp`."""
    parts = need.split(",")
    if unknown := [part for part in parts if part not in NEEDS]:
        raise InputError(f"A step can need one of {', '.join(NEEDS)}, not {unknown[0]!r}.")
    if len(parts) > 1:
        return all(map(machine_has, parts))
    return all(map(machine_has, NEEDS[need].rests_on)) and NEEDS[need].is_met()


def describe(need: str) -> str:
    """Words to follow "needs"."""
    return ", and ".join(NEEDS[part].description if part in NEEDS else part for part in need.split(","))


def needs_gpu(need: str) -> bool:
    return any(part in GPU_NEEDS for part in need.split(","))


def advice(need: str) -> str:
    """Words to follow "Missing here:", for a need that is not met."""
    causes = [_root_cause(part) for part in need.split(",")]
    if "gpu" in causes:  # No other tool would let the step run, and a stored notice must not depend on one.
        causes = ["gpu"]
    return " Also ".join(dict.fromkeys(NEEDS[cause].advice() for cause in causes))


def _root_cause(need: str) -> str:
    return next((_root_cause(other) for other in NEEDS[need].rests_on if not machine_has(other)), need)
