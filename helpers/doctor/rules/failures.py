"""A finding for each broken check that no other rule accounts for."""

import re
from pathlib import Path
from typing import NamedTuple

from helpers.doctor.libraries import search_variable
from helpers.doctor.machine import Machine
from helpers.doctor.rules.finding import Finding, Severity, compatibility
from helpers.doctor.rules.gpu import cuda_majors
from helpers.doctor.rules.packages import ORT_WHEELS
from helpers.doctor.rules.shell_commands import pip, reinstall, search_first, set_variable


class Step(NamedTuple):
    title: str
    packages: str = ""
    """A pattern for the names of the packages that it tests."""
    severity: Severity = "problem"


_STEPS = {
    "pci": Step("Listing the PCI devices", severity="warning"),
    "driver": Step("Asking NVML about the driver", "nvidia-ml-py", "warning"),
    "cuda": Step("Starting CUDA"),
    "search": Step("Searching for libraries", severity="warning"),
    "loader": Step("Loading NVIDIA's libraries by name", severity="warning"),
    "torch": Step("Importing PyTorch", "torch"),
    "torch-cpu": Step("PyTorch on the CPU", "torch"),
    "torch-cuda": Step("PyTorch on the GPU", "torch"),
    "cublas": Step("A product in cuBLAS", "nvidia-cublas.*"),
    "cudnn": Step("A convolution in cuDNN", "nvidia-cudnn-cu.*"),
    "onnx": Step("Importing ONNX", "onnx"),
    "ort-setup": Step("Loading CUDA for ONNX Runtime", "torch"),
    "ort": Step("Importing ONNX Runtime", ORT_WHEELS),
    "ort-cpu": Step("ONNX Runtime on the CPU", ORT_WHEELS),
    "ort-cuda": Step("ONNX Runtime's CUDA provider", "onnxruntime-gpu"),
    "ort-tensorrt": Step("ONNX Runtime's TensorRT provider, which no lesson needs,", "tensorrt.*", "warning"),
    "tensorrt-setup": Step("Importing what drives TensorRT"),
    "tensorrt": Step("Importing TensorRT", "tensorrt.*"),
    "tensorrt-build": Step("Building a TensorRT engine", "tensorrt.*"),
    "tensorrt-run": Step("Running a TensorRT engine", "tensorrt.*"),
    "video": Step("Encoding video with PyAV", "av"),
    "compiler": Step("Starting the C++ compiler", severity="warning"),
    "compiler-run": Step("Compiling and running C++", severity="warning"),
    "cmake": Step("Starting CMake", severity="warning"),
    "cmake-run": Step("Running a CMake script", severity="warning"),
    "nvcc": Step("Starting nvcc", severity="warning"),
    "nvcc-host": Step("Starting nvcc's host compiler", severity="warning"),
    "nvcc-compile": Step("Compiling a kernel with nvcc", severity="warning"),
}
# A check that stands on a broken one would only repeat its error.
_STANDS_ON = {
    "ort-setup": ("torch", "cuda"),
    "tensorrt-setup": ("torch", "onnx", "ort"),
    "ort-cuda": ("torch", "torch-cuda", "cudnn"),
    "ort-tensorrt": ("ort-cuda",),
    "tensorrt-run": ("torch-cuda",),
}
_MISSING_LIBRARY = re.compile(
    r"""([\w+.-]+\.so[\d.]*):\ cannot\ open\ shared\ object   # Linux's loader
    | Could\ not\ find:\ ([\w.-]+\.dll)                       # TensorRT on Windows
    | depends\ on\ "([\w.-]+\.dll)"\ which\ is\ missing       # ONNX Runtime on Windows""",
    re.VERBOSE,
)
_WHEEL_OF_MODULE = {"pynvml": "nvidia-ml-py", "onnx_ir": "onnx-ir"}


def step_title(name: str) -> str:
    return _step(name).title


def _step(name: str) -> Step:
    return _STEPS.get(name, Step(f"The check `{name}`"))


def explain_failure(machine: Machine, name: str) -> Finding | None:
    if machine.broken(*_STANDS_ON.get(name, ())):
        return None
    check, step = machine.checks[name], _step(name)

    def finding(kind: str, cause: str, fix: str, commands: tuple[str, ...] = ()) -> Finding:
        return Finding(kind, step.severity, f"{step.title} {cause}", fix, commands, (name,))

    again = ("trtlab doctor --timeout 600",)
    if check.status == "cut short":
        cause = f"{step.title} was still at work when time ran out, so it and what follows it are unproved."
        return Finding("cut-short", "warning", cause, "A busy machine needs longer:", again, (name,))
    if check.status == "hung":
        fix = "Try once with more time. If it hangs again, restart the computer or install this part again."
        return finding("hung", "hung: it had stopped working when time ran out.", fix, again)
    if missing := _MISSING_LIBRARY.search(f"{check.error}\n{check.log}"):
        library = next(filter(None, missing.groups()))
        cause = f"failed, because {library} was not found."
        return finding("missing-library", cause, *_supply(machine, library, step))
    if "cuDNN version incompatibility" in check.error:
        cause = "failed, because PyTorch was given an older cuDNN than it was built with."
        return finding("wrong-cudnn", cause, *_prefer_own_cudnn(machine))
    if "TRTLAB_TENSORRT" in check.error and "does not load" not in check.error:
        choose = (set_variable(machine, "TRTLAB_TENSORRT", "auto"),)
        return finding(
            "bad-setting", f"failed: {check.error.partition(': ')[2]}", "Let trtlab choose:", choose
        )
    if "out of memory" in check.error:
        fix = "Stop the programs and notebook kernels that hold the GPU's memory. This lists them:"
        return finding("out-of-memory", "ran out of memory.", fix, ("nvidia-smi",))
    if module := re.search(r"No module named '(\w+)'", check.error):
        wheel = _WHEEL_OF_MODULE.get(module[1], module[1])
        if not machine.package(ORT_WHEELS if wheel == "onnxruntime" else wheel):
            install = (pip(machine, "install", "-r", "requirements.txt"),)
            cause = f"failed, because {wheel} is not installed."
            return finding("missing-package", cause, "In trtlab's folder, run:", install)
    cause = f"{check.status}: {check.error.partition('. `trtlab doctor`')[0]}"
    return finding(check.status, cause, *_start_afresh(machine, step))


def _supply(machine: Machine, library: str, step: Step) -> tuple[str, tuple[str, ...]]:
    for copy in machine.libraries:
        # A folder that holds one of NVIDIA's main libraries often holds its companions too.
        if copy.found_through != search_variable(machine.system) and Path(copy.folder, library).is_file():
            fix = "It is on this machine, off the search path. Before you start Python or JupyterLab, run:"
            return fix, (search_first(machine, copy.folder),)
    stem = re.sub(r"^lib|(64_.*|\.so.*)$", "", library)
    majors = cuda_majors(machine)
    major = majors.get("ONNX Runtime") if "ONNX Runtime" in step.title else majors.get("PyTorch")
    if wheel := compatibility()["library_wheels"]["by_library"].get(stem, {}).get(str(major)):
        fix = "Install NVIDIA's wheel of it, then run the doctor again:"
        return fix, (pip(machine, "install", "--force-reinstall", "--no-deps", wheel),)
    fix = f"If it came in a tar or zip file, add its folder to {search_variable(machine.system)}."
    commands = reinstall(machine, step.packages)
    return f"{fix} If it came from pip:" if commands else fix, commands


def _prefer_own_cudnn(machine: Machine) -> tuple[str, tuple[str, ...]]:
    copies = [copy for copy in machine.libraries if copy.family == "cuDNN"]
    own = next((copy for copy in copies if copy.found_through == "pip" and not copy.loaded_by), None)
    if own:
        return "Put the copy that came with PyTorch first:", (search_first(machine, own.folder),)
    version = machine.fact("torch", "version")
    return "Let pip restore the cuDNN that PyTorch asks for:", (pip(machine, "install", f"torch=={version}"),)


def _start_afresh(machine: Machine, step: Step) -> tuple[str, tuple[str, ...]]:
    commands = reinstall(machine, step.packages)
    if step.packages == "torch" and (torch := machine.package("torch")) and "+" in torch.version:
        index = f"{compatibility()['torch_builds']['index']}/{torch.version.partition('+')[2]}"
        commands = (f"{commands[0]} --index-url {index}",)
    details = "`trtlab doctor --json` has what it printed."
    if commands:
        return f"{details} If its files are damaged, this puts them back:", commands
    return f"{details} Mend that, or install the program again.", ()
