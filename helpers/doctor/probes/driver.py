"""The NVIDIA driver: as NVML describes it, and as a CUDA program meets it."""

import ctypes
import os
from pathlib import Path
from typing import Any

from helpers.base.gpu import TURING
from helpers.doctor.machine import DriverError, release
from helpers.doctor.probe_process import check

_NO_DEVICE = 100
_CAPABILITY_ATTRIBUTES = (75, 76)


def probe() -> None:
    with check("pci") as facts:  # Linux shows a card here even when it has no driver.
        devices = [file.parent for file in Path("/sys/bus/pci/devices").glob("*/vendor")]
        kinds = [((path / "vendor").read_text()[:6], (path / "class").read_text()[:4]) for path in devices]
        facts["cards"] = kinds.count(("0x10de", "0x03"))
    with check("driver") as facts:
        facts.update(_ask_nvml())
    with check("cuda") as facts:
        facts.update(_start_cuda())


def _ask_nvml() -> dict[str, Any]:
    import pynvml as nvml

    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        if error.value in (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return {}
        raise DriverError(f"nvmlInit returned {error}", error.value) from error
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
            raise DriverError(f"{function} returned CUDA error {status}", status)
        return answer.value

    status = cuda.cuInit(0)
    if status not in (0, _NO_DEVICE):
        raise DriverError(f"cuInit returned CUDA error {status}", status)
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
    except DriverError:  # The driver's own probe reports it.
        return False
