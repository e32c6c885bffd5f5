"""The packages and libraries on disk, and the copies that the system's loader picks by name."""

import contextlib
import ctypes
import importlib.metadata
import os
import platform
import re
import sys
from dataclasses import asdict

from helpers.doctor.libraries import find_copies, search_folders
from helpers.doctor.machine import Package
from helpers.doctor.probe_process import check

_OF_INTEREST = r"torch|onnx|onnxruntime.*|tensorrt.*|nvidia-.*|cuda-.*|av|numpy"


def probe() -> None:
    with check("search", required=True) as facts:
        copies = find_copies(search_folders(platform.system(), os.environ, sys.path))
        facts.update(libraries=list(map(asdict, copies)), packages=list(map(asdict, _packages())))
    with check("loader"):
        # Ask as a C++ program would. The process's memory then shows which copy answered.
        for name in dict.fromkeys(copy.name for copy in copies):
            with contextlib.suppress(OSError):  # No search path leads to it.
                ctypes.CDLL(name, winmode=0)


def _packages() -> list[Package]:
    packages = []
    for found in importlib.metadata.distributions():
        # An interrupted install leaves a record with no name.
        name = re.sub(r"[-_.]+", "-", found.name or "").lower()
        if re.fullmatch(_OF_INTEREST, name):
            packages.append(Package(name, found.version, str(found.locate_file(""))))
    return list(dict.fromkeys(packages))
