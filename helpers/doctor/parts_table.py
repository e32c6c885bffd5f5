"""The table of parts: what was found, and the computation that tests it. It holds no paths."""

from helpers.doctor.machine import GPU_CHECKS, Consumer, Machine

Row = tuple[str, str, str]


def summarize(machine: Machine) -> list[Row]:
    def row(part: str, found: str | None, success: str, *checks: str) -> Row:
        return part, found or "-", _result(machine, success, checks)

    tensorrt = machine.fact("tensorrt", "name")
    cudnn = machine.fact("cudnn", "version") or _copies(machine, "cuDNN")
    encoders = ", ".join(machine.fact("video", "encoders") or [])
    return [
        ("OS", machine.platform, ""),
        ("Python", machine.python, ""),
        *_hardware(machine),
        row("PyTorch", _build(machine, "torch"), "multiplied matrices", "torch", "torch-cpu"),
        row("CUDA", _copies(machine, "CUDA runtime"), "ran a kernel", "torch-cuda"),
        row("cuBLAS", _copies(machine, "cuBLAS"), "multiplied matrices", "cublas"),
        row("cuDNN", cudnn, "ran a convolution", "cudnn"),
        row("ONNX Runtime", _build(machine, "ort"), "ran a model on the CPU", "ort", "ort-cpu"),
        row("ORT's CUDA provider", _provider(machine, "CUDA"), "ran a model", "ort-cuda"),
        row("ORT's TensorRT provider", _provider(machine, "Tensorrt"), "ran a model", "ort-tensorrt"),
        ("TensorRT in use", tensorrt or "none", machine.fact("tensorrt", "why") or ""),
        row("TensorRT builder", tensorrt, "built an engine", "tensorrt-setup", "tensorrt", "tensorrt-build"),
        row("TensorRT runtime", tensorrt, "ran the engine", "tensorrt-run"),
        row("Video encoders", encoders, "each encoded a frame" if encoders else "PyAV only", "video"),
        row("C++ compiler", _tool(machine, "compiler"), "its program ran", "compiler", "compiler-run"),
        row("CMake", _tool(machine, "cmake"), "ran a script", "cmake", "cmake-run"),
        row("nvcc", _tool(machine, "nvcc"), "compiled a kernel", "nvcc", "nvcc-compile"),
    ]


def _result(machine: Machine, success: str, checks: tuple[str, ...]) -> str:
    """The last check is the computation, and the others lead up to it."""
    for status in map(machine.status, checks):
        if status and status != "works":
            return status
    if machine.works(checks[-1]):
        return f"works: {success}"
    if checks[-1] in GPU_CHECKS and not machine.has_gpu:
        return "not tried: no usable GPU" if machine.capability else "not tried: no GPU"
    return "not tried"


def _hardware(machine: Machine) -> list[Row]:
    newest = machine.fact("cuda", "newest")
    driver = [machine.fact("driver", "version"), newest and f"runs CUDA up to {newest}"]
    trouble = machine.broken("cuda", "driver")
    status = machine.checks[trouble[0]].status if trouble else ""
    unnamed = [{"name": "unnamed", "capability": machine.capability}] if machine.capability else []
    gpus = machine.fact("driver", "gpus") or unnamed
    names = dict.fromkeys(f"{gpu['name']}, compute capability {gpu['capability']}" for gpu in gpus)
    return [
        ("Driver", ", ".join(filter(None, driver)) or "not found", status),
        *(("GPU", name, "") for name in names or ["not found"]),
    ]


def _build(machine: Machine, check: str) -> str | None:
    version, cuda = machine.fact(check, "version"), machine.fact(check, "cuda")
    return version and f"{version}, built for {f'CUDA {cuda}' if cuda else 'the CPU'}"


def _copies(machine: Machine, family: str) -> str:
    found = [copy for copy in machine.libraries if copy.family == family]
    in_use = [copy for copy in found if Consumer.TORCH in copy.loaded_by]
    return ", ".join(dict.fromkeys(copy.name for copy in in_use or found)) or "not found"


def _provider(machine: Machine, name: str) -> str | None:
    return "listed" if f"{name}ExecutionProvider" in (machine.fact("ort", "listed") or []) else None


def _tool(machine: Machine, check: str) -> str:
    name = machine.fact(check, "name")
    return f"{name} {machine.fact(check, 'version')}" if name else "not found"
