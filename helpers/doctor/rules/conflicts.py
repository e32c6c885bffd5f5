"""Rules about packages that each work alone, and are incompatible."""

import re
from collections.abc import Iterator

from helpers.doctor.install_advice import ORT_GPU_WHEEL, install_cpp_tools
from helpers.doctor.machine import Consumer, Machine, Package, release
from helpers.doctor.rules.finding import Finding, compatibility
from helpers.doctor.rules.hardware import CHECKS_OF, cuda_majors
from helpers.doctor.rules.shell_commands import install_cuda_torch, pip, set_variable

ORT_WHEELS = r"onnxruntime(-(gpu|directml|openvino|qnn|rocm|training))?"
FULL_TENSORRT_WHEELS = r"tensorrt(-cu\d+)?(-libs|-bindings)?"


def two_ort_wheels(machine: Machine) -> Iterator[Finding]:
    wheels = [package for package in machine.packages if re.fullmatch(ORT_WHEELS, package.name)]
    if not wheels:
        return
    folder = machine.fact("ort", "folder") or wheels[0].folder
    in_use = [wheel for wheel in wheels if wheel.folder == folder]
    best = next((wheel for wheel in wheels if wheel.name == ORT_GPU_WHEEL), wheels[0])
    if len({wheel.name for wheel in in_use}) > 1:
        yield Finding(
            "two-ort-wheels",
            "problem",
            f"{_names(in_use)} are both installed. They share one folder, and overwrite each other's files.",
            "Removing one would break the other, so remove both and install one again:",
            (
                pip(machine, "uninstall", "-y", *sorted(wheel.name for wheel in in_use)),
                pip(machine, "install", f"{best.name}=={best.version}"),
            ),
            machine.broken("ort", "ort-cpu", "ort-cuda"),
        )
    elif machine.works("ort") and "CUDAExecutionProvider" not in machine.fact("ort", "listed"):
        if best.name == ORT_GPU_WHEEL and in_use and best not in in_use:
            yield Finding(
                "ort-shadowed",
                "problem" if machine.has_gpu else "warning",
                f"{_names(in_use)} in {folder} comes first on the import path, and shadows {_names([best])}.",
                "Remove the one that comes first:",
                (pip(machine, "uninstall", "-y", in_use[0].name),),
            )
        elif machine.has_gpu and not (machine.is_jetson or machine.is_old_arm):
            yield Finding(
                "ort-cpu-build",
                "warning",
                "This ONNX Runtime has no CUDA provider, so the steps that use it are skipped.",
                "Replace it with the GPU wheel:",
                (
                    pip(machine, "uninstall", "-y", *sorted({wheel.name for wheel in in_use} or {best.name})),
                    pip(machine, "install", ORT_GPU_WHEEL),
                ),
            )


def mixed_cuda_majors(machine: Machine) -> Iterator[Finding]:
    majors = cuda_majors(machine)
    if not machine.has_gpu or len(set(majors.values())) < 2:
        return
    # ONNX Runtime's wheel is the hardest to get for another CUDA, so the others follow it.
    target = majors.get(Consumer.ORT) or majors[Consumer.TORCH]
    torch_differs = majors.get(Consumer.TORCH, target) != target
    commands = install_cuda_torch(machine, target) if torch_differs else ()
    if majors.get(Consumer.TENSORRT, target) != target:
        name = machine.fact("tensorrt", "module").replace("_", "-")
        old = [p.name for p in machine.packages if re.fullmatch(rf"{name}(-cu\d+.*)?", p.name)]
        new = f"{name}-cu{target}=={machine.fact('tensorrt', 'version')}"
        commands += (pip(machine, "uninstall", "-y", *old), pip(machine, "install", new))
    broken = machine.broken(*CHECKS_OF[Consumer.ORT]) if torch_differs else ()
    built_for = ", ".join(f"{name} for CUDA {major}" for name, major in majors.items())
    yield Finding(
        "mixed-cuda",
        "problem" if broken else "warning",
        f"These were built for different major releases of CUDA, and cannot share libraries: {built_for}.",
        f"Move them all to CUDA {target}, with a driver and a card that support it.",
        commands,
        broken,
    )


def ort_wants_another_tensorrt(machine: Machine) -> Iterator[Finding]:
    wanted = machine.fact("ort", "tensorrt")
    wheel = machine.package(FULL_TENSORRT_WHEELS)
    present = {release(copy.name)[:1] for copy in machine.libraries if copy.family == "TensorRT"} - {()}
    present |= {release(wheel.version)[:1]} if wheel else set()
    broken = machine.broken("ort-tensorrt")
    if not wanted or machine.works("ort-tensorrt") or release(wanted) in present or not (present or broken):
        return
    have = f"this machine has {max(present)[0]}" if present else "that is not installed"
    yield Finding(
        "ort-tensorrt-major",
        "warning" if present else "note",
        f"ONNX Runtime's TensorRT provider needs full TensorRT {wanted}, and {have}. No lesson uses it.",
        "If your own work does:",
        (pip(machine, "install", f"tensorrt=={wanted}.*"),),
        broken,
    )


def no_h264_encoder(machine: Machine) -> Iterator[Finding]:
    if machine.works("video") and "libx264" not in machine.fact("video", "encoders"):
        yield Finding(
            "no-h264",
            "problem",
            "This PyAV cannot encode with libx264, which writes the lessons' videos.",
            "PyAV's own wheel bundles it:",
            (pip(machine, "install", "--force-reinstall", "--only-binary", "av", "av"),),
        )


def gcc_too_new(machine: Machine) -> Iterator[Finding]:
    if not machine.broken("nvcc-compile"):
        return
    cuda, gcc = machine.fact("nvcc", "version"), machine.fact("nvcc-host", "version")
    # nvcc's own words cover the releases that the table lacks.
    refusal = re.search(r"gcc versions later than (\d+)", machine.checks["nvcc-compile"].error)
    newest = int(refusal[1]) if refusal else compatibility()["newest_gcc"]["by_cuda"].get(cuda)
    if newest and gcc and machine.fact("nvcc-host", "name") == "gcc" and release(gcc)[0] > newest:
        yield Finding(
            "gcc-too-new",
            "warning",
            f"nvcc {cuda} accepts gcc up to {newest}, and it is given gcc {gcc}. No lesson uses nvcc.",
            f"Install the package g++-{newest} (Debian, Ubuntu), and point nvcc and CMake at it:",
            (
                set_variable(machine, "NVCC_PREPEND_FLAGS", f"-ccbin g++-{newest}"),
                set_variable(machine, "CUDAHOSTCXX", f"g++-{newest}"),
            ),
            ("nvcc-compile",),
        )


def no_cpp_tools(machine: Machine) -> Iterator[Finding]:
    tools = {"compiler": "a C++ compiler", "cmake": "CMake"}
    missing = [name for tool, name in tools.items() if machine.works(tool) and not machine.fact(tool, "path")]
    if missing:
        cause = f"Lesson 05's C++ program needs {' and '.join(missing)} on PATH, and is skipped without."
        yield Finding("no-cpp-tools", "note", cause, f"{install_cpp_tools(machine.system)}.")


def _names(wheels: list[Package]) -> str:
    return " and ".join(sorted(f"{wheel.name} {wheel.version}" for wheel in wheels))
