"""Rules about the driver and the card."""

from collections.abc import Iterator

from helpers.doctor.machine import GPU_CHECKS, Consumer, Machine, release
from helpers.doctor.rules.finding import Finding, compatibility
from helpers.doctor.rules.shell_commands import install_cuda_torch, set_variable

_SKIPPED = (
    "The lessons skip the steps that run an engine, use ONNX Runtime's CUDA provider or time a GPU, "
    "and go on with ONNX Runtime on the CPU."
)
CHECKS_OF = {
    Consumer.TORCH: ("torch-cuda", "cublas", "cudnn"),
    Consumer.ORT: ("ort-cuda",),
    Consumer.TENSORRT: ("tensorrt-run", "tensorrt-build"),
}
_NVML_VERSION_MISMATCH = 18
_CUDA_STUB_LIBRARY = 34
_CUDA_DRIVER_MISMATCH = 803


def cuda_majors(machine: Machine) -> dict[Consumer, int]:
    """The major release of CUDA that each library was built for."""
    module = (machine.fact("tensorrt", "module") or "").replace("_", "-")
    wheel = machine.package(rf"{module}-cu\d+(-libs|-bindings)?")
    built = {
        Consumer.TORCH: machine.fact("torch", "cuda"),
        Consumer.ORT: machine.fact("ort", "cuda"),
        Consumer.TENSORRT: wheel and wheel.name,
    }
    return {name: release(text)[0] for name, text in built.items() if text}


def driver_does_not_answer(machine: Machine) -> Iterator[Finding]:
    failed = tuple(name for name in ("driver", "cuda") if machine.status(name) == "failed")
    statuses = {name: machine.checks[name].driver_status for name in failed}
    errors = "; ".join(machine.checks[name].error for name in failed)
    # A computer with no card may still have the driver's files, or the toolkit's stubs.
    card_seen = machine.fact("pci", "cards") or machine.fact("driver", "gpus") or machine.system == "Windows"
    if machine.capability or not failed or any(machine.checks[name].missing_module for name in failed):
        return
    if statuses.get("driver") == _NVML_VERSION_MISMATCH or statuses.get("cuda") == _CUDA_DRIVER_MISMATCH:
        cause = "The NVIDIA driver's libraries and its kernel module differ in version, as after an update."
        yield Finding("driver-mismatch", "problem", cause, "Restart the computer.", explains=failed)
    elif statuses.get("cuda") == _CUDA_STUB_LIBRARY:
        folders = machine.settings.get("LD_LIBRARY_PATH", "").split(":")
        kept = ":".join(folder for folder in folders if "stubs" not in folder)
        yield Finding(
            "driver-stub",
            "problem" if card_seen else "warning",
            "The toolkit's stub of libcuda, which is only for linking, loads in place of the driver.",
            "Take the `stubs` folder off the search path.",
            (set_variable(machine, "LD_LIBRARY_PATH", kept),),
            failed,
        )
    else:
        yield Finding(
            "driver-failed",
            "problem" if card_seen else "warning",
            f"The NVIDIA driver does not start: {errors}",
            f"Restart the computer. If that is not enough: {_install_driver(machine)}",
            explains=failed,
        )


def card_cannot_be_used(machine: Machine) -> Iterator[Finding]:
    """No driver or package fixes these, so they get one note and no advice."""
    if machine.has_gpu or machine.capability is None:
        return
    if machine.is_jetson:
        kind, cause = "jetson", "This is a Jetson, and its GPU needs builds of the libraries made for JetPack"
    else:
        oldest = compatibility()["tensorrt_cards"]["oldest"]
        kind = "gpu-too-old"
        cause = f"This GPU has compute capability {machine.capability}. CUDA 13 and TensorRT need {oldest}"
    yield Finding(
        kind, "note", f"{cause}, so it counts as no GPU. {_SKIPPED}", explains=machine.broken(*GPU_CHECKS)
    )


def no_gpu(machine: Machine) -> Iterator[Finding]:
    if machine.capability or not machine.works("cuda"):
        return
    hiding = machine.settings.get("CUDA_VISIBLE_DEVICES")
    if machine.fact("driver", "gpus") and hiding is not None:
        cause = f"CUDA_VISIBLE_DEVICES={hiding!r} hides the GPU. {_SKIPPED}"
        command = set_variable(machine, "CUDA_VISIBLE_DEVICES", "0")
        yield Finding("gpu-hidden", "note", cause, "To use the GPU:", (command,))
    elif machine.fact("driver", "gpus") or machine.fact("pci", "cards"):
        cause = f"This computer has an NVIDIA card, but CUDA cannot reach it. {_SKIPPED}"
        fix = f"{_install_driver(machine)} Start a container with `--gpus all`."
        yield Finding("no-driver", "warning", cause, fix)
    else:
        builds = " Engines are still built." if machine.works("tensorrt-build") else ""
        yield Finding("no-gpu", "note", f"There is no NVIDIA GPU here, and that is fine. {_SKIPPED}{builds}")


def driver_too_old(machine: Machine) -> Iterator[Finding]:
    if not machine.has_gpu:
        return
    newest = machine.fact("cuda", "newest")
    ahead = {
        name: major
        for name, major in cuda_majors(machine).items()
        if major > release(newest)[0] and not machine.works(CHECKS_OF[name][0])
    }
    if ahead:
        wanted = max(ahead.values())
        branch = compatibility()["oldest_driver"]["by_cuda"].get(str(wanted))
        yield Finding(
            "driver-too-old",
            "problem",
            f"The driver runs CUDA up to {newest}, and CUDA {wanted} is needed by {', '.join(ahead)}.",
            (f"You need driver {branch} or later. " if branch else "") + _install_driver(machine),
            explains=machine.broken(*(check for name in ahead for check in CHECKS_OF[name])),
        )


def torch_cannot_use_the_card(machine: Machine) -> Iterator[Finding]:
    if not (machine.has_gpu and machine.works("torch")):
        return
    version = machine.fact("torch", "version")
    for_ort = install_cuda_torch(machine, cuda_majors(machine).get(Consumer.ORT))
    commands = for_ort or install_cuda_torch(machine)
    fix = "Install a build that suits the card:"
    if not commands:
        fix = "No build that trtlab knows suits this card and driver; https://pytorch.org lists the newest."
    if not machine.fact("torch", "cuda"):
        cause = f"PyTorch {version} is a CPU build, so the lessons cannot use this GPU."
        # PyTorch's CUDA build also brings the libraries that ONNX Runtime loads.
        yield Finding("torch-cpu-build", "problem", cause, fix, commands, machine.broken("ort-cuda"))
    elif machine.broken("torch-cuda") and "no kernel image" in machine.checks["torch-cuda"].error:
        cause = f"PyTorch {version} has no kernels for compute capability {machine.capability}."
        yield Finding("torch-card", "problem", cause, fix, commands, ("torch-cuda",))


def _install_driver(machine: Machine) -> str:
    if machine.system == "Windows":
        return "Install the newest driver from https://www.nvidia.com/drivers and restart."
    if machine.is_jetson:
        return "A Jetson's driver comes with JetPack."
    if "microsoft" in machine.platform.lower():
        return "WSL uses Windows's driver: install the newest there, from https://www.nvidia.com/drivers."
    return "Install your distribution's newest driver (on Ubuntu, `sudo ubuntu-drivers install`) and restart."
