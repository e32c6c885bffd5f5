"""The packages and libraries on disk, and the copies that the system's loader picks by name."""

import contextlib
import ctypes
import importlib.metadata
import os
import platform
import re
import sys
from dataclasses import asdict
from typing import Any

from helpers.doctor.libraries import find_copies, search_folders
from helpers.doctor.machine import Library, Package
from helpers.doctor.probe_process import attempt

_OF_INTEREST = r"torch|onnx|onnxruntime.*|tensorrt.*|nvidia-.*|cuda-.*|av|numpy"


def probe() -> None:
    copies: list[Library] = []

    def search() -> dict[str, Any]:
        copies.extend(find_copies(search_folders(platform.system(), os.environ, sys.path)))
        return {"libraries": list(map(asdict, copies)), "packages": list(map(asdict, _packages()))}

    attempt("search", search)
    attempt("loader", lambda: _load_by_name(copies))


def _packages() -> list[Package]:
    packages = []
    for found in importlib.metadata.distributions():
        # An interrupted install leaves a record with no name.
        name = re.sub(r"[-_.]+", "-", found.name or "").lower()
        if re.fullmatch(_OF_INTEREST, name):
            packages.append(Package(name, found.version, str(found.locate_file(""))))
    return list(dict.fromkeys(packages))


def _load_by_name(copies: list[Library]) -> None:
    """Ask as a C++ program would. The process's memory then shows which copy answered."""
    for name in dict.fromkeys(copy.name for copy in copies):
        with contextlib.suppress(OSError):  # No search path leads to it.
            ctypes.CDLL(name, winmode=0)
