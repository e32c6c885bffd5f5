"""Examining this machine: run the probes, gather what they saw, and judge it."""

import importlib.util
import math
import os
import platform
import sys
from collections.abc import Mapping

from helpers.doctor.diagnosis import Diagnosis
from helpers.doctor.libraries import mark_loaded
from helpers.doctor.machine import Consumer, Library, Machine, Package
from helpers.doctor.probe_process import run_probes
from helpers.doctor.rules import judge
from helpers.errors import InputError

TIMEOUT = 14.0
FULL_TENSORRT_TIMEOUT = 300.0
PROBES = ("driver", "installed", "pytorch", "ort", "engine", "video", "toolchain")
_CONSUMERS = {
    "pytorch": Consumer.TORCH,
    "ort": Consumer.ORT,
    "engine": Consumer.TENSORRT,
    "installed": Consumer.CPP,
}
_SETTINGS = (
    "CONDA_PREFIX",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NVCC_CCBIN",
    "PYTHONPATH",
    "TRTLAB_TENSORRT",
)


def examine(*, environment: Mapping[str, str] | None = None, timeout: float | None = None) -> Diagnosis:
    """Check this machine, as a new process would find it, in at most `timeout` seconds.

    `environment` holds variables to set for the check alone, such as a search path to try out.
    The default limit is 14 seconds. Full TensorRT builds slowly, so with it a working check gets 300.
    """
    if timeout is not None and not 0 < timeout < math.inf:
        raise InputError(f"The time limit must be a number of seconds above 0, not {timeout}.")
    slow_builds = timeout is None and importlib.util.find_spec("tensorrt")
    overtime = FULL_TENSORRT_TIMEOUT - TIMEOUT if slow_builds else 0
    machine = observe(PROBES, {**os.environ, **(environment or {})}, timeout or TIMEOUT, overtime)
    return Diagnosis(machine, judge(machine))


def observe(
    probes: tuple[str, ...], environment: Mapping[str, str], timeout: float, overtime: float = 0
) -> Machine:
    outcomes = run_probes(probes, environment, timeout, overtime)
    checks = {name: check for outcome in outcomes.values() for name, check in outcome.checks.items()}
    on_disk = checks["search"].facts if "search" in checks else {}
    copies = [Library(**{**entry, "loaded_by": ()}) for entry in on_disk.pop("libraries", [])]
    loaded = {user: outcomes[probe].loaded for probe, user in _CONSUMERS.items() if probe in outcomes}
    return Machine(
        system=platform.system(),
        platform=platform.platform(),
        python=platform.python_version(),
        executable=sys.executable,
        settings={name: environment[name] for name in _SETTINGS if name in environment},
        packages=[Package(**entry) for entry in on_disk.pop("packages", [])],
        libraries=mark_loaded(copies, loaded),
        checks=checks,
    )
