"""ONNX Runtime's providers: each must be the one in use, and give the right answer.

`helpers.sessions` is not used. It needs PyTorch, and silences the log that says why a provider failed.
"""

import contextlib
import importlib
import re
from pathlib import Path
from typing import Any

from helpers.doctor.probe_process import attempt
from helpers.doctor.probes.driver import gpu_worth_trying
from helpers.doctor.probes.known_answers import IMAGE, SUMMING_WINDOWS, WINDOW_SUMS, expect


def probe() -> None:
    attempt("ort-setup", _load_cuda_as_the_lessons_do)
    if not (attempt("ort", _describe) and attempt("onnx", _describe_onnx)):
        return
    import onnxruntime as ort

    attempt("ort-cpu", lambda: _run_on("CPUExecutionProvider"))
    listed = ort.get_available_providers() if gpu_worth_trying() else []
    if "CUDAExecutionProvider" in listed:
        attempt("ort-cuda", lambda: _run_on("CUDAExecutionProvider"))
    if "TensorrtExecutionProvider" in listed:
        attempt("ort-tensorrt", _run_on_tensorrt)


def _load_cuda_as_the_lessons_do() -> None:
    if gpu_worth_trying():
        with contextlib.suppress(Exception):  # PyTorch's own probe reports it.
            importlib.import_module("torch")


def _describe() -> dict[str, Any]:
    import onnxruntime as ort

    providers = ort.get_available_providers()
    folder = Path(ort.__file__).parent
    return {
        "version": ort.__version__,
        "cuda": getattr(ort, "cuda_version", None) or None,
        "listed": providers,
        "tensorrt": _tensorrt_wanted(folder),
        "folder": str(folder.parent),
    }


def _tensorrt_wanted(folder: Path) -> str | None:
    """The major release of TensorRT that the provider is linked against."""
    for provider in folder.glob("capi/*onnxruntime_providers_tensorrt.*"):
        if found := re.search(rb"nvinfer(?:\.so\.|_)(\d+)", provider.read_bytes()):
            return found[1].decode()
    return None


def _describe_onnx() -> dict[str, Any]:
    import onnx

    return {"version": onnx.__version__}


def _run_on(provider: str) -> None:
    import numpy as np
    import onnx.parser
    import onnxruntime as ort

    model = onnx.parser.parse_model(SUMMING_WINDOWS).SerializeToString()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options, providers=[provider], enable_fallback=False)
    [sums] = session.run(None, {"x": np.array(IMAGE, np.float32)})
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} did not start, and ONNX Runtime fell back to the CPU.")
    expect(sums, WINDOW_SUMS)


def _run_on_tensorrt() -> None:
    with contextlib.suppress(ImportError, OSError):  # It loads pip's copy, which no search path leads to.
        importlib.import_module("tensorrt")
    _run_on("TensorrtExecutionProvider")
