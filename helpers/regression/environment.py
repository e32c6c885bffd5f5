"""The hardware and the library versions that a run's measurements belong to."""

import getpass
import importlib.metadata
import os
import platform

from packaging.utils import canonicalize_name

from helpers.base.cpu import allowed_cores, cpu_name
from helpers.book.runtime.needs import machine_has
from helpers.doctor.probes.driver import gpu_worth_trying
from helpers.regression.run_record import Hardware


def describe_hardware() -> Hardware:
    system = f"{platform.system()} {platform.machine()}"
    return Hardware(system=system, cpu=cpu_name(), cores=allowed_cores(), gpu=_gpu_name())


def account_name() -> str:
    """On a hub's Kubernetes pods, everyone has the same system account."""
    try:
        return os.environ.get("JUPYTERHUB_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return ""


def library_versions() -> dict[str, str | None]:
    """Every installed package: a user's notebook may depend on any of them."""
    packages: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        metadata = package.metadata
        if metadata and "Name" in metadata:  # The first on the import path is the one that gets imported.
            packages.setdefault(canonicalize_name(metadata["Name"]), metadata["Version"])
    return {"python": platform.python_version(), **_driver_version(), **dict(sorted(packages.items()))}


def _gpu_name() -> str | None:
    if not (gpu_worth_trying() and machine_has("gpu")):  # The first question spares loading PyTorch.
        return None
    import torch

    return torch.cuda.get_device_name()


def _driver_version() -> dict[str, str]:
    import pynvml as nvml

    try:
        nvml.nvmlInit()
        return {"nvidia-driver": nvml.nvmlSystemGetDriverVersion()}
    except nvml.NVMLError:
        return {}
