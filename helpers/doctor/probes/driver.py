"""The NVIDIA driver: as NVML describes it, and as a CUDA program meets it."""

import ctypes
import os
from pathlib import Path
from typing import Any

from helpers.base.gpu import TURING
from helpers.doctor.machine import release
from helpers.doctor.probe_process import attempt

_NO_DEVICE = 100
_CAPABILITY_ATTRIBUTES = (75, 76)


def probe() -> None:
    attempt("pci", _cards_on_the_bus)
    attempt("driver", _ask_nvml)
    attempt("cuda", _start_cuda)


def _cards_on_the_bus() -> dict[str, Any]:
    """Linux shows a card here even when it has no driver."""
    devices = [file.parent for file in Path("/sys/bus/pci/devices").glob("*/vendor")]
    kinds = [((device / "vendor").read_text()[:6], (device / "class").read_text()[:4]) for device in devices]
    return {"cards": kinds.count(("0x10de", "0x03"))}


def _ask_nvml() -> dict[str, Any]:
    import pynvml as nvml

    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        if error.value in (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return {}
        raise
    handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
    gpus = [
        {
            "name": nvml.nvmlDeviceGetName(handle),
            "capability": "{}.{}".format(*nvml.nvmlDeviceGetCudaComputeCapability(handle)),
        }
        for handle in handles
    ]
    return {"version": nvml.nvmlSystemGetDriverVersion(), "gpus": gpus}


def _start_cuda() -> dict[str, Any]:
    """The driver's newest CUDA, and the first GPU that CUDA_VISIBLE_DEVICES leaves. NVML ignores that."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return {}

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if status := getattr(cuda, function)(ctypes.byref(answer), *arguments):
            raise RuntimeError(f"{function} returned CUDA error {status}")
        return answer.value

    status = cuda.cuInit(0)
    if status not in (0, _NO_DEVICE):
        raise RuntimeError(f"cuInit returned CUDA error {status}")
    version = ask("cuDriverGetVersion")
    facts = {"newest": f"{version // 1000}.{version % 1000 // 10}"}
    if status != _NO_DEVICE:
        device = ask("cuDeviceGet", 0)
        digits = (ask("cuDeviceGetAttribute", attribute, device) for attribute in _CAPABILITY_ATTRIBUTES)
        facts["capability"] = "{}.{}".format(*digits)
    return facts


def gpu_worth_trying() -> bool:
    try:
        return release(_start_cuda().get("capability", "0")) >= TURING
    except RuntimeError:  # The driver's own probe reports it.
        return False
