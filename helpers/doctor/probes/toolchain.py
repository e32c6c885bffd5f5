"""The C++ compiler, CMake and nvcc. Each is given a one-line program."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from helpers.base.children import run_child
from helpers.base.text import plain_text
from helpers.doctor.probe_process import check

_MAKERS = {"Free Software Foundation": "gcc", "clang": "clang", "Microsoft": "MSVC"}
_SOURCES = {
    "sum.cpp": 'extern "C" int printf(const char*, ...);\nint main() { printf("%d", 6 * 7); }\n',
    "sum.cmake": 'math(EXPR sum "6 * 7")\nmessage(${sum})\n',
    "square.cu": "__global__ void square(float* x) { *x *= *x; }\n",
}


def probe() -> None:
    compilers = ["cl"] if os.name == "nt" else [os.environ.get("CXX", "c++"), "c++", "g++", "clang++"]
    if compiler := _describe("compiler", next(filter(None, map(shutil.which, compilers)), None)):
        with check("compiler-run"), _folder_with("sum.cpp") as folder:
            _run([compiler, "sum.cpp", *([] if _is_msvc(compiler) else ["-o", "sum.exe"])], folder)
            _expect_42(_run([str(Path(folder, "sum.exe"))]))

    if cmake := _describe("cmake", shutil.which("cmake")):
        with check("cmake-run"), _folder_with("sum.cmake") as folder:
            _expect_42(_run([cmake, "-P", "sum.cmake"], folder))

    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    if nvcc := _describe("nvcc", shutil.which("nvcc", path=os.pathsep.join(folders))):
        host = os.environ.get("NVCC_CCBIN") or ("cl" if os.name == "nt" else "gcc")
        _describe("nvcc-host", shutil.which(host))
        with check("nvcc-compile"), _folder_with("square.cu") as folder:
            _run([nvcc, "--cubin", "square.cu"], folder)


def _describe(name: str, program: str | None) -> str | None:
    """Check the program's version. Returns the program, if it is there and starts."""
    with check(name) as facts:
        if program:
            banner = _run([program] if _is_msvc(program) else [program, "--version"])
            # Brackets hold a distribution's own numbers, and the first word may be x86_64-linux-gnu-g++-13.
            version = re.search(r"\s(\d+(?:\.\d+)+)", re.sub(r"\(.*?\)", "", banner))
            maker = next((maker for sign, maker in _MAKERS.items() if sign in banner), Path(program).stem)
            facts.update(name=maker, version=version[1] if version else "", path=program)
    return facts.get("path")


@contextmanager
def _folder_with(source: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, source).write_text(_SOURCES[source])
        yield folder


def _is_msvc(program: str) -> bool:
    return Path(program).stem.lower() == "cl"


def _expect_42(output: str) -> None:
    if "42" not in output.split():
        raise ArithmeticError(f"6 * 7 gave {output!r}.")


def _run(command: list[str], folder: str | None = None) -> str:
    done = run_child(command, cwd=folder)
    output = plain_text(f"{done.stdout}\n{done.stderr}")  # Jupyter asks every program for colours.
    if done.returncode:
        raise RuntimeError(output or f"{command[0]} ended with exit status {done.returncode}.")
    return output
