"""Set trtlab up in .venv, then run it. Needs only Python 3.11 or 3.12.

python lab.py                  open the lessons in JupyterLab
python lab.py install          install again, and retry what failed
python lab.py run --out DIR    run the lessons without a browser
python lab.py test             run ruff, import-linter, mypy, pytest and nbval
python lab.py test --quick     the same without the slow tests and the lessons
python lab.py test X.ipynb ... only these lessons, against their stored outputs
python lab.py COMMAND ...      any other trtlab command; see --help
"""

from __future__ import annotations  # An old Python must get as far as being told so.

import argparse
import contextlib
import ctypes
import hashlib
import json
import os
import platform
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(SCRIPTS / ("python.exe" if os.name == "nt" else "python"))

# The newest release that ONNX Runtime 1.32's TensorRT provider can load. The code also takes 11.
FULL_TENSORRT = "tensorrt==10.16.1.11"
TORCH_CUDA = "cu130"
ELSEWHERE = "docs/installing.md says how to use Colab or Kaggle instead."


class Target(NamedTuple):
    """A Python to install into. A hosted one, such as Colab's, keeps its own Jupyter."""

    python: str
    folder: Path
    hosted: bool = False

    @property
    def retry(self) -> str:
        return "python lab.py install" + " --hosted" * self.hosted


class Gpu(NamedTuple):
    capability: tuple[int, int]
    driver_cuda: int

    @property
    def too_old(self) -> bool:
        return self.capability < (7, 5)


def say(text: str) -> None:
    # Standard output is kept for the command's own result, which may be JSON.
    print(text, file=sys.stderr, flush=True)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def glibc() -> tuple[int, ...]:
    name, version = platform.libc_ver()
    return release(version) if name == "glibc" else ()


def why_unsupported() -> str | None:
    """The machines for which the pinned PyTorch has no wheel. pip would only say "no matching version"."""
    system, processor = platform.system(), platform.machine()
    if system == "Darwin" and processor != "arm64":
        return (
            "PyTorch and ONNX Runtime have no wheels for Intel Macs. On Apple silicon, use an arm64 Python."
        )
    if system == "Darwin" and release(macos := platform.mac_ver()[0]) < (14,):
        return f"PyTorch and ONNX Runtime need macOS 14 or later, and this is {macos}."
    if system == "Windows" and sysconfig.get_platform() in ("win32", "win-arm64"):
        return "PyPI's PyTorch for Windows needs a 64-bit Python for x86-64, not one for Arm or for 32 bits."
    if system == "Linux" and processor not in ("x86_64", "aarch64"):
        return f"PyTorch has wheels for x86-64 and 64-bit Arm, and this is {processor}."
    if system == "Linux" and glibc() < (2, 28):
        return "PyTorch needs a Linux with glibc 2.28 or later, such as Ubuntu 20.04 or RHEL 8."
    return None


def is_old_arm() -> bool:
    """NVIDIA's wheels for Arm need glibc 2.35, which a requirement's marker cannot ask about."""
    return (platform.system(), platform.machine()) == ("Linux", "aarch64") and glibc() < (2, 35)


def load_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if platform.system() == "Windows" else "libcuda.so.1")
    except OSError:
        return None


def has_nvidia_driver() -> bool:
    return load_driver() is not None


def first_gpu() -> Gpu | None:
    cuda = load_driver()
    if cuda is None or cuda.cuInit(0) != 0:
        return None
    version, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    for digit, attribute in ((major, 75), (minor, 76)):  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
        cuda.cuDeviceGetAttribute(ctypes.byref(digit), attribute, 0)
    return Gpu((major.value, minor.value), version.value // 1000)


def pip_install(target: Target, *arguments: str) -> bool:
    command = [target.python, "-m", "pip", "install", "--disable-pip-version-check", *arguments]
    return subprocess.call(command, cwd=ROOT, stdout=sys.stderr) == 0


def read_pins() -> dict[str, str]:
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    pins = (line.partition("#")[0].strip() for line in lines)
    return {pin.partition("==")[0]: pin for pin in pins if pin}


def install_pins(target: Target) -> bool:
    if not (target.hosted or is_old_arm()):
        return pip_install(target, "-r", "requirements.txt", "-e", ".")
    pins = read_pins()
    if target.hosted:  # With another ipykernel, Colab's runtime no longer starts.
        pins = {name: pin for name, pin in pins.items() if not name.startswith(("ipy", "jupyter"))}
    if is_old_arm():
        del pins["onnxruntime-gpu"], pins["tensorrt-rtx"]
        pins["onnxruntime"] = pins["onnxruntime"].partition(";")[0]
    return pip_install(target, *pins.values()) and pip_install(target, "--no-deps", "-e", ".")


def install_cuda_torch(target: Target, failed: Path) -> None:
    """PyPI's PyTorch for Windows has no CUDA. This build meets the same pin, so pip then leaves it."""
    if (gpu := first_gpu()) and gpu.too_old:
        return
    index = f"https://download.pytorch.org/whl/{TORCH_CUDA}"
    if not pip_install(target, f"{read_pins()['torch']}+{TORCH_CUDA}", "--index-url", index):
        failed.touch()


def wants_full_tensorrt() -> bool:
    """It is a download of gigabytes, so only where it can be tried and would be used."""
    if os.environ.get("TRTLAB_TENSORRT") in ("rtx", "none") or "tegra" in platform.release() or is_old_arm():
        return False
    gpu = first_gpu()
    return gpu is not None and not gpu.too_old and gpu.driver_cuda >= 13


def why_full_tensorrt_fails(target: Target) -> str | None:
    say("Installing full TensorRT, a large download from NVIDIA.")
    if not pip_install(target, "-c", "requirements.txt", FULL_TENSORRT):
        return f"pip could not install {FULL_TENSORRT}, which comes from pypi.nvidia.com."
    say("Trying it: building and running a tiny engine. This can take a few minutes.")
    command = [target.python, "-m", "helpers.doctor.trial"]
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as reason:
        status = subprocess.call(
            command, cwd=ROOT, env=os.environ | {"TRTLAB_TENSORRT": "full"}, stdout=reason
        )
        reason.seek(0)
        return (reason.read() or f"Its trial ended with exit status {status}.") if status else None


def set_up_full_tensorrt(target: Target, recipe: str, again: bool) -> str | None:
    """Install and try it once for each recipe, and return why it failed. See base/tensorrt_trial.py."""
    file = target.folder / "trtlab-tensorrt.json"

    def write(reason: str | None, recipe: str | None) -> None:
        record = {"passed": not reason, "reason": reason or "", "retry": target.retry, "recipe": recipe}
        file.write_text(json.dumps({"format_version": 1, **record}))

    with contextlib.suppress(FileNotFoundError, KeyError, TypeError, ValueError):
        record = json.loads(file.read_bytes())
        if record["recipe"] == recipe and not again:
            return record["reason"] or None
    if not wants_full_tensorrt():
        return None
    write("Its installation or its trial was interrupted.", None)
    reason = why_full_tensorrt_fails(target)
    write(reason, recipe)
    if not reason:
        say("Full TensorRT built and ran an engine, and the lessons will use it.")
    return reason


def install(target: Target, again: bool = False) -> None:
    """Install what has changed, or with `again` everything."""
    driver = has_nvidia_driver()
    files = [(ROOT / name).read_bytes() for name in ("requirements.txt", "pyproject.toml")]
    recipe = hashlib.sha256(repr((files, str(ROOT), driver, FULL_TENSORRT)).encode()).hexdigest()
    stamp, no_cuda_torch = target.folder / "installed.sha256", target.folder / "trtlab-cuda-torch.failed"
    if again or not (stamp.exists() and stamp.read_text() == recipe and Path(target.python).exists()):
        say(f"Installing into {target.folder}. The first time, this takes a few minutes.")
        if not (target.hosted or (Path(target.python).exists() and any(SCRIPTS.glob("pip*")))):
            venv.create(target.folder, with_pip=True, symlinks=os.name != "nt", clear=True)
        for file in (stamp, no_cuda_torch):
            file.unlink(missing_ok=True)
        if driver and platform.system() == "Windows":
            install_cuda_torch(target, no_cuda_torch)
        if not install_pins(target):
            sys.exit("The installation failed; pip says why above. Fix that and run this again.")
        stamp.write_text(recipe)

    if no_cuda_torch.exists():
        trouble = (
            "pip could not install PyTorch's CUDA build from download.pytorch.org. Going on with the CPU."
        )
    elif driver and (reason := set_up_full_tensorrt(target, recipe, again)):
        trouble = f"Full TensorRT is set aside. {reason}\nGoing on with TensorRT for RTX."
    else:
        return
    say(f"{trouble} To try again: {target.retry}")


def install_command(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("python lab.py install", description="Install again, and open nothing.")
    parser.add_argument("--hosted", action="store_true", help="into this Python, as on Colab or Kaggle")
    hosted = parser.parse_args(arguments).hosted
    install(Target(sys.executable, Path(sys.prefix), True) if hosted else Target(PYTHON, VENV), again=True)
    return 0


def run_module(*command: str, **variables: str) -> int:
    print("$", *command, flush=True)
    return subprocess.call([PYTHON, "-m", *command], cwd=ROOT, env=os.environ | variables)


def lessons_pass_offline(*notebooks: str) -> bool:
    nbval = ["pytest", "-q", "--nbval", "--nbval-current-env", "--nbval-sanitize-with=tests/nbval.cfg"]
    guard = [str(ROOT / "tests" / "offline"), os.environ.get("PYTHONPATH")]
    with tempfile.TemporaryDirectory() as folder:
        attempts = Path(folder, "attempts.txt")
        status = run_module(
            *nbval,
            *("-p", "tests.notebooks.rerunning", "-p", "tests.notebooks.optional_tools"),
            *("--numprocesses=2", "--dist=loadfile"),
            *(notebooks or ["notebooks"]),
            # The stored outputs come from a CPU. The tests marked `gpu` run the lessons on a GPU.
            CUDA_VISIBLE_DEVICES="-1",
            TRTLAB_TENSORRT="auto",
            OMP_WAIT_POLICY="PASSIVE",
            PYTHONPATH=os.pathsep.join(filter(None, guard)),
            PIP_NO_INDEX="1",  # A cell that would download says so at once, and its steps are skipped.
            HF_HUB_OFFLINE="1",
            TRTLAB_NETWORK_LOG=str(attempts),
        )
        if attempts.exists():
            print("A lesson tried to use the network:", attempts.read_text(encoding="utf-8"), sep="\n")
            return False
    return status == 0


def run_tests(arguments: list[str]) -> int:
    if arguments and all(argument.endswith(".ipynb") for argument in arguments):
        return 0 if lessons_pass_offline(*(str(Path(argument).resolve()) for argument in arguments)) else 1
    quick = "--quick" in arguments
    selection = ["-m", "not slow and not gpu", "--numprocesses=2", "--dist=loadfile"] if quick else ["-ra"]
    steps = [
        ["ruff", "check", "."],
        ["ruff", "format", "--check", "."],
        ["tools.check_layers"],
        ["mypy"],
        ["pytest", "-q", *selection, *(argument for argument in arguments if argument != "--quick")],
    ]
    # Workers share the cores, so a waiting thread must sleep and not spin.
    passed = all(run_module(*step, OMP_WAIT_POLICY="PASSIVE") == 0 for step in steps)
    return 0 if passed and (quick or lessons_pass_offline()) else 1


def hand_over(command: list[str]) -> int:
    """Let trtlab get every signal, and shut down in its own time."""
    if os.name != "nt":
        os.execv(command[0], command)
    signal.signal(signal.SIGINT, lambda number, frame: None)
    return subprocess.call(command)


def main(arguments: list[str]) -> int:
    if obstacle := why_unsupported():
        sys.exit(f"trtlab cannot be installed here. {obstacle} {ELSEWHERE}")
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is started by whatever Python the user has
        sys.exit(f"trtlab needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if arguments[:1] == ["install"]:
        return install_command(arguments[1:])
    install(Target(PYTHON, VENV))
    os.environ["PATH"] = f"{SCRIPTS}{os.pathsep}{os.environ.get('PATH', '')}"
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # As `helpers` does, for code that imports ORT first.
    if arguments[:1] == ["test"]:
        return run_tests(arguments[1:])
    return hand_over([PYTHON, "-P", "-m", "helpers", *(arguments or ["start"])])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
