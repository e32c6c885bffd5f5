"""The TensorRT that the lessons would use, driven as they drive it."""

from functools import cache
from typing import Any

from helpers.base.gpu import gpu_usable, why_no_gpu
from helpers.base.tensorrt_trial import read_trial
from helpers.doctor.probe_process import attempt
from helpers.doctor.probes.known_answers import IMAGE, SUMMING_WINDOWS, WINDOW_SUMS, expect


def probe() -> None:
    if not (attempt("tensorrt-setup", _import_helpers) and attempt("tensorrt", _describe)):
        return
    from helpers.engines.library import is_rtx, tensorrt_installed

    gpu = gpu_usable()
    can_build = tensorrt_installed() and (gpu or is_rtx())
    if can_build and attempt("tensorrt-build", lambda: {"bytes": len(_plan())}) and gpu:
        attempt("tensorrt-run", _run)


def _import_helpers() -> None:
    import helpers.engines  # noqa: F401


def _describe() -> dict[str, Any]:
    from helpers.engines import import_tensorrt, tensorrt_installed, tensorrt_name
    from helpers.engines.library import why_this_tensorrt

    facts: dict[str, Any] = {"why": why_this_tensorrt(), "no_gpu": why_no_gpu()}
    if (trial := read_trial()) and not trial.passed:
        facts["failed_trial"] = {"reason": trial.reason, "retry": trial.retry}
    if tensorrt_installed():
        trt = import_tensorrt()
        facts |= {"name": tensorrt_name(), "module": trt.__name__, "version": trt.__version__}
    return facts


@cache
def _plan() -> bytes:
    import onnx.parser

    from helpers.engines import build_plan

    return build_plan(onnx.parser.parse_model(SUMMING_WINDOWS))


def _run() -> None:
    import torch

    from helpers.engines import EngineRunner

    runner = EngineRunner(_plan())
    expect(runner({"x": torch.tensor(IMAGE)})["y"], WINDOW_SUMS)
