"""The C++ compiler, CMake and nvcc. Each is given a one-line program."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from helpers.base.children import run_child
from helpers.base.text import plain_text
from helpers.doctor.probe_process import attempt


def probe() -> None:
    compilers = ["cl"] if os.name == "nt" else [os.environ.get("CXX", "c++"), "c++", "g++", "clang++"]
    compiler = next(filter(None, map(shutil.which, compilers)), None)
    if attempt("compiler", lambda: _describe(compiler)) and compiler:
        attempt("compiler-run", lambda: _compile_and_run(compiler))

    cmake = shutil.which("cmake")
    if attempt("cmake", lambda: _describe(cmake)) and cmake:
        attempt("cmake-run", lambda: _run_cmake_script(cmake))

    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(folders))
    if attempt("nvcc", lambda: _describe(nvcc)) and nvcc:
        attempt("nvcc-host", lambda: _describe(_host_compiler()))
        attempt("nvcc-compile", lambda: _compile_kernel(nvcc))


def _host_compiler() -> str | None:
    return shutil.which(os.environ.get("NVCC_CCBIN") or ("cl" if os.name == "nt" else "gcc"))


def _describe(program: str | None) -> dict[str, Any]:
    if program is None:
        return {}
    banner = _run([program] if _is_msvc(program) else [program, "--version"])
    # Brackets hold a distribution's own numbers, and the first word may be x86_64-linux-gnu-g++-13.
    version = re.search(r"\s(\d+(?:\.\d+)+)", re.sub(r"\(.*?\)", "", banner))
    makers = {"Free Software Foundation": "gcc", "clang": "clang", "Microsoft": "MSVC"}
    name = next((name for sign, name in makers.items() if sign in banner), Path(program).stem)
    return {"name": name, "version": version[1] if version else "", "path": program}


def _compile_and_run(compiler: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = 'extern "C" int printf(const char*, ...);\nint main() { printf("%d", 6 * 7); }\n'
        Path(folder, "sum.cpp").write_text(source)
        _run([compiler, "sum.cpp", *([] if _is_msvc(compiler) else ["-o", "sum.exe"])], folder)
        _expect_42(_run([str(Path(folder, "sum.exe"))]))


def _run_cmake_script(cmake: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sum.cmake").write_text('math(EXPR sum "6 * 7")\nmessage(${sum})\n')
        _expect_42(_run([cmake, "-P", "sum.cmake"], folder))


def _compile_kernel(nvcc: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "square.cu").write_text("__global__ void square(float* x) { *x *= *x; }\n")
        _run([nvcc, "--cubin", "square.cu"], folder)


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
