"""A finding for each broken check that no other rule accounts for."""

import re
from pathlib import Path
from typing import NamedTuple

from helpers.doctor.install_advice import ORT_GPU_WHEEL
from helpers.doctor.libraries import search_variable
from helpers.doctor.machine import Consumer, Machine
from helpers.doctor.rules.conflicts import ORT_WHEELS
from helpers.doctor.rules.finding import Finding, Severity, compatibility
from helpers.doctor.rules.hardware import cuda_majors
from helpers.doctor.rules.shell_commands import pip, reinstall, search_first, set_variable


class Step(NamedTuple):
    title: str
    packages: str = ""
    """A pattern for the names of the packages that it tests."""
    severity: Severity = "problem"
    after: tuple[str, ...] = ()
    """The checks that it depends on. If one is broken, this one only repeats its error."""


_STEPS = {
    "pci": Step("Listing the PCI devices", severity="warning"),
    "driver": Step("Asking NVML about the driver", "nvidia-ml-py", "warning"),
    "cuda": Step("Starting CUDA"),
    "search": Step("Searching for libraries", severity="warning"),
    "loader": Step("Loading NVIDIA's libraries by name", severity="warning"),
    "torch": Step("Importing PyTorch", "torch"),
    "torch-cpu": Step("PyTorch on the CPU", "torch"),
    "torch-cuda": Step("PyTorch on the GPU", "torch"),
    "cublas": Step("A matrix multiplication in cuBLAS", "nvidia-cublas.*"),
    "cudnn": Step("A convolution in cuDNN", "nvidia-cudnn-cu.*"),
    "onnx": Step("Importing ONNX", "onnx"),
    "ort-setup": Step("Loading CUDA for ONNX Runtime", "torch", after=("torch", "cuda")),
    "ort": Step("Importing ONNX Runtime", ORT_WHEELS),
    "ort-cpu": Step("ONNX Runtime on the CPU", ORT_WHEELS),
    "ort-cuda": Step("ONNX Runtime's CUDA provider", ORT_GPU_WHEEL, after=("torch", "torch-cuda", "cudnn")),
    "ort-tensorrt": Step(
        "ONNX Runtime's TensorRT provider (optional)", "tensorrt.*", "warning", ("ort-cuda",)
    ),
    "tensorrt-setup": Step("Importing trtlab's TensorRT helpers", after=("torch", "onnx", "ort")),
    "tensorrt": Step("Importing TensorRT", "tensorrt.*"),
    "tensorrt-build": Step("Building a TensorRT engine", "tensorrt.*"),
    "tensorrt-run": Step("Running a TensorRT engine", "tensorrt.*", after=("torch-cuda",)),
    "video": Step("Encoding video with PyAV", "av"),
    "compiler": Step("Starting the C++ compiler", severity="warning"),
    "compiler-run": Step("Compiling and running C++", severity="warning"),
    "cmake": Step("Starting CMake", severity="warning"),
    "cmake-run": Step("Running a CMake script", severity="warning"),
    "nvcc": Step("Starting nvcc", severity="warning"),
    "nvcc-host": Step("Starting nvcc's host compiler", severity="warning"),
    "nvcc-compile": Step("Compiling a kernel with nvcc", severity="warning"),
}
_MISSING_LIBRARY = re.compile(
    r"""([\w+.-]+\.so[\d.]*):\ cannot\ open\ shared\ object   # Linux's loader
    | Could\ not\ find:\ ([\w.-]+\.dll)                       # TensorRT on Windows
    | depends\ on\ "([\w.-]+\.dll)"\ which\ is\ missing       # ONNX Runtime on Windows""",
    re.VERBOSE,
)
_WHEEL_OF_MODULE = {"pynvml": "nvidia-ml-py", "onnx_ir": "onnx-ir"}


def step_of(name: str) -> Step:
    return _STEPS.get(name, Step(f"The check `{name}`"))


def explain_failure(machine: Machine, name: str) -> Finding | None:
    check, step = machine.checks[name], step_of(name)
    if machine.broken(*step.after):
        return None

    def finding(kind: str, cause: str, fix: str, commands: tuple[str, ...] = ()) -> Finding:
        return Finding(kind, step.severity, f"{step.title} {cause}", fix, commands, (name,))

    again = ("trtlab doctor --timeout 600",)
    if check.status == "cut short":
        cause = f"{step.title} was still running at the timeout, so it and the later checks are not verified."
        return Finding("cut-short", "warning", cause, "A busy machine needs longer:", again, (name,))
    if check.status == "hung":
        fix = "Try once with more time. If it hangs again, restart the computer or install this part again."
        return finding("hung", "hung: it made no progress before the timeout.", fix, again)
    if missing := _MISSING_LIBRARY.search(f"{check.error}\n{check.log}"):
        library = next(filter(None, missing.groups()))
        cause = f"failed, because {library} was not found."
        return finding("missing-library", cause, *_supply(machine, library, name))
    if "cuDNN version incompatibility" in check.error:
        cause = "failed, because PyTorch was given an older cuDNN than it was built with."
        return finding("wrong-cudnn", cause, *_prefer_own_cudnn(machine))
    if name == "tensorrt" and check.bad_input:
        choose = (set_variable(machine, "TRTLAB_TENSORRT", "auto"),)
        return finding("bad-setting", f"failed: {check.error}", "Let trtlab choose:", choose)
    if "out of memory" in check.error:
        fix = "Stop the programs and notebook kernels that hold the GPU's memory. This lists them:"
        return finding("out-of-memory", "ran out of memory.", fix, ("nvidia-smi",))
    if (module := check.missing_module) and "." not in module:  # A missing submodule is a damaged package.
        wheel = _WHEEL_OF_MODULE.get(module, module)
        if not machine.package(ORT_WHEELS if wheel == "onnxruntime" else wheel):
            install = (pip(machine, "install", "-r", "requirements.txt"),)
            cause = f"failed, because {wheel} is not installed."
            return finding("missing-package", cause, "In trtlab's folder, run:", install)
    return finding(check.status, f"{check.status}: {check.error}", *_reinstall(machine, step))


def _supply(machine: Machine, library: str, check: str) -> tuple[str, tuple[str, ...]]:
    for copy in machine.libraries:
        # A folder that holds one of NVIDIA's main libraries often holds its companions too.
        if copy.found_through != search_variable(machine.system) and Path(copy.folder, library).is_file():
            fix = (
                "It is here, but not on the library search path. Before you start Python or JupyterLab, run:"
            )
            return fix, (search_first(machine, copy.folder),)
    stem = re.sub(r"^lib|(64_.*|\.so.*)$", "", library)
    major = cuda_majors(machine).get(Consumer.ORT if check.partition("-")[0] == "ort" else Consumer.TORCH)
    if wheel := compatibility()["library_wheels"]["by_library"].get(stem, {}).get(str(major)):
        fix = "Install NVIDIA's wheel of it, then run the doctor again:"
        return fix, (pip(machine, "install", "--force-reinstall", "--no-deps", wheel),)
    fix = f"If it came in a tar or zip file, add its folder to {search_variable(machine.system)}."
    commands = reinstall(machine, step_of(check).packages)
    return f"{fix} If it came from pip:" if commands else fix, commands


def _prefer_own_cudnn(machine: Machine) -> tuple[str, tuple[str, ...]]:
    copies = [copy for copy in machine.libraries if copy.family == "cuDNN"]
    own = next((copy for copy in copies if copy.found_through == "pip" and not copy.loaded_by), None)
    if own:
        return "Put the copy that came with PyTorch first:", (search_first(machine, own.folder),)
    version = machine.fact("torch", "version")
    return "Let pip restore the cuDNN that PyTorch asks for:", (pip(machine, "install", f"torch=={version}"),)


def _reinstall(machine: Machine, step: Step) -> tuple[str, tuple[str, ...]]:
    commands = reinstall(machine, step.packages)
    if step.packages == "torch" and (torch := machine.package("torch")) and "+" in torch.version:
        index = f"{compatibility()['torch_builds']['index']}/{torch.version.partition('+')[2]}"
        commands = (f"{commands[0]} --index-url {index}",)
    details = "`trtlab doctor --json` has what it printed."
    if commands:
        return f"{details} If its files are damaged, this reinstalls them:", commands
    return f"{details} Fix that, or install the program again.", ()
