"""ONNX Runtime's providers: each must be the one in use, and give the right answer.

`helpers.sessions` is not used. It needs PyTorch, and silences the log that says why a provider failed.
"""

import contextlib
import importlib
import re
from pathlib import Path

from helpers.doctor.probe_process import check
from helpers.doctor.probes.driver import gpu_worth_trying
from helpers.doctor.probes.known_answers import IMAGE, SUMMING_WINDOWS, WINDOW_SUMS, expect


def probe() -> None:
    with check("ort-setup"), contextlib.suppress(Exception):  # PyTorch's own probe reports an error.
        if gpu_worth_trying():
            importlib.import_module("torch")  # It loads CUDA, as in the lessons.
    with check("ort", required=True) as facts:
        import onnxruntime as ort

        providers, folder = ort.get_available_providers(), Path(ort.__file__).parent
        facts.update(version=ort.__version__, cuda=getattr(ort, "cuda_version", None) or None)
        facts.update(listed=providers, tensorrt=_tensorrt_wanted(folder), folder=str(folder.parent))
    with check("onnx", required=True) as facts:
        facts["version"] = importlib.import_module("onnx").__version__
    with check("ort-cpu"):
        _run_on("CPUExecutionProvider")
    if "CUDAExecutionProvider" in providers and gpu_worth_trying():
        with check("ort-cuda"):
            _run_on("CUDAExecutionProvider")
    if "TensorrtExecutionProvider" in providers and gpu_worth_trying():
        with check("ort-tensorrt"):
            with contextlib.suppress(ImportError, OSError):
                importlib.import_module("tensorrt")  # It loads pip's copy, which no search path leads to.
            _run_on("TensorrtExecutionProvider")


def _tensorrt_wanted(folder: Path) -> str | None:
    """The major release of TensorRT that the provider is linked against."""
    for provider in folder.glob("capi/*onnxruntime_providers_tensorrt.*"):
        if found := re.search(rb"nvinfer(?:\.so\.|_)(\d+)", provider.read_bytes()):
            return found[1].decode()
    return None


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
