"""Where copies of CUDA, cuBLAS, cuDNN and TensorRT are, and which of them a process has loaded."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from helpers.base.children import run_child
from helpers.doctor.machine import Consumer, Library

_FAMILIES = {
    "CUDA runtime": r"libcudart\.so\.[\d.]+|cudart64_\d+\.dll",
    "cuBLAS": r"libcublas\.so\.[\d.]+|cublas64_\d+\.dll",
    "cuDNN": r"libcudnn\.so\.[\d.]+|cudnn64_\d+\.dll",
    "TensorRT": r"libnvinfer\.so\.[\d.]+|nvinfer(_\d+)?\.dll",
    "TensorRT for RTX": r"libtensorrt_rtx\.so\.[\d.]+|tensorrt_rtx_[\d_]+\.dll",
}
_IN_WHEELS = ("nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/*", "tensorrt*_libs", "torch/lib")
_IN_TOOLKIT = ("lib64", "lib", "bin", "bin/x64")
_IN_PROGRAM_FILES = (
    "NVIDIA GPU Computing Toolkit/CUDA/v*/bin",
    "NVIDIA GPU Computing Toolkit/CUDA/v*/bin/x64",
    "NVIDIA/CUDNN/v*/bin/**",
)

Folders = Iterable[tuple[str, Path]]


def family_of(file_name: str) -> str | None:
    return next((family for family, form in _FAMILIES.items() if re.fullmatch(form, file_name, re.I)), None)


def search_variable(system: str) -> str:
    return "PATH" if system == "Windows" else "LD_LIBRARY_PATH"


def search_folders(system: str, environment: Mapping[str, str], import_path: Sequence[str]) -> Folders:
    """Each folder that may hold a copy, with what leads to it. The loader's own come first, in its order."""
    variable = search_variable(system)
    for entry in filter(None, environment.get(variable, "").split(";" if system == "Windows" else ":")):
        yield variable, Path(entry.strip('"'))
    if system == "Linux":
        yield from (("ldconfig", folder) for folder in _ldconfig_folders())
    for entry in import_path:
        yield from _below("pip", entry, _IN_WHEELS)
    yield from _below("conda", environment.get("CONDA_PREFIX"), ("lib", "Library/bin"))
    for name in ("CUDA_HOME", "CUDA_PATH"):
        yield from _below(name, environment.get(name), _IN_TOOLKIT)
    if system == "Windows":
        yield from _below("default folder", environment.get("PROGRAMFILES"), _IN_PROGRAM_FILES)
    else:
        yield from _below("default folder", "/usr/local", ("cuda*/lib64", "TensorRT*/lib"))


def find_copies(folders: Folders) -> list[Library]:
    """One entry for each real file, however many links lead to it, under the name that programs ask for."""
    copies: dict[Path, Library] = {}
    for source, folder in folders:
        with contextlib.suppress(OSError):  # Search paths are full of folders that are gone or closed.
            for file in sorted(folder.iterdir()):
                if (family := family_of(file.name)) and file.is_file():
                    copies.setdefault(file.resolve(), Library(family, file.name, str(folder), source))
    return list(copies.values())


def loaded_libraries() -> list[str]:
    """The copies in this process's memory: not what should load, but what did."""
    try:
        paths = [region.path for region in psutil.Process().memory_maps()]
    except (AttributeError, OSError, psutil.Error):  # macOS and some sandboxes do not tell.
        return []
    return [path for path in paths if family_of(Path(path).name)]


def mark_loaded(copies: Iterable[Library], loaded: Mapping[Consumer, Iterable[str]]) -> list[Library]:
    """Note on each copy who loaded it. A loaded file that the search missed is added."""
    by_file = {Path(copy.folder, copy.name).resolve(): copy for copy in copies}
    for user, paths in loaded.items():
        for file in sorted({Path(path).resolve() for path in paths}):
            unlisted = Library(family_of(file.name) or "", file.name, str(file.parent), "another path")
            copy = by_file.get(file, unlisted)
            by_file[file] = replace(copy, loaded_by=(*copy.loaded_by, user))
    return sorted(by_file.values(), key=lambda copy: copy.family)


def _below(source: str, root: str | None, patterns: Iterable[str]) -> Iterator[tuple[str, Path]]:
    for pattern in patterns if root else ():
        with contextlib.suppress(OSError):
            yield from ((source, folder) for folder in sorted(Path(root or "").glob(pattern)))


def _ldconfig_folders() -> list[Path]:
    program = shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.defpath}")
    if program is None:
        return []
    listing = run_child([program, "-p"]).stdout
    files = map(Path, re.findall(r" => (.+)", listing))
    return list(dict.fromkeys(file.parent for file in files if family_of(file.name)))
