"""Choosing a backend by name, and opening an ONNX model on it."""

import copy
from collections.abc import Callable
from pathlib import Path

import onnx

from helpers.base.backend_names import ONNX_BACKENDS
from helpers.base.files import StrPath
from helpers.base.gpu import gpu_usable
from helpers.engines import EngineRunner, cached_plan, tensorrt_installed
from helpers.engines.library import is_rtx
from helpers.engines.plan_files import read_plan
from helpers.engines.refusals import Parse, parse_fully
from helpers.engines.shape_ranges import Shapes
from helpers.errors import InputError
from helpers.graphs import with_precision
from helpers.graphs.io.loading import Model, open_model
from helpers.graphs.io.nodes import name_nodes
from helpers.graphs.precision.conversion import check_precision
from helpers.parts.manifest import Manifest, Part, is_split, read_manifest
from helpers.parts.running import SplitRunner
from helpers.runner import Runner, require_gpu
from helpers.sessions import SessionRunner, cuda_provider_installed
from helpers.sessions.provider_runner import TensorRTSessionRunner
from helpers.sessions.tensorrt_provider import import_tensorrt_provider, tensorrt_provider_installed


def available_backends() -> list[str]:
    """The backends that can run an ONNX model here, the fastest first."""
    gpu = gpu_usable()
    found = {
        "tensorrt": gpu and tensorrt_installed(),
        # It cannot share a process with full TensorRT.
        "ort-tensorrt": gpu and tensorrt_provider_installed() and (is_rtx() or not tensorrt_installed()),
        "ort-cuda": gpu and cuda_provider_installed(),
    }
    return [*(name for name, present in found.items() if present), "ort-cpu"]


def open_runner(model: Model, backend: str, precision: str = "fp32") -> Runner:
    """Open a model, or the folder of a split one, on the named backend, or raise. No other is tried."""
    require_backend(backend)
    if not isinstance(model, onnx.ModelProto) and is_split(model):
        return _open_split(Path(model).expanduser(), backend, precision)
    if backend == "tensorrt":
        return open_plan(cached_plan(model, precision=precision))
    graph = with_precision(open_model(model), precision)
    if backend == "ort-tensorrt":
        return open_provider(graph)
    return SessionRunner(graph, backend.removeprefix("ort-"))


def open_parts(
    manifest: Manifest,
    backend: str,
    load: Callable[[Part], onnx.ModelProto],
    plan_of: Callable[[Part], bytes] | None = None,
) -> SplitRunner:
    """A split model, with its parts for TensorRT on this backend. `plan_of` is for the backend tensorrt."""

    def open_engine(part: Part) -> Runner:
        if backend == "tensorrt":
            assert plan_of is not None
            return EngineRunner(plan_of(part), replay=True)
        if backend == "ort-tensorrt":
            return open_provider(load(part), part.shapes)
        return SessionRunner(load(part), "cuda")

    return SplitRunner(manifest, backend, load, open_engine)


def _open_split(folder: Path, backend: str, precision: str) -> SplitRunner:
    """It takes the engines that `trtlab build` left in the folder, or else builds its own."""
    check_precision(precision)

    def load(part: Part) -> onnx.ModelProto:
        return with_precision(open_model(folder / part.file), precision if part.is_engine else "fp32")

    def plan_of(part: Part) -> bytes:
        if (built := folder / part.engine_file(precision)).exists():
            return read_plan(built)
        return cached_plan(folder / part.file, precision=precision, shapes=part.shapes)

    return open_parts(read_manifest(folder), backend, load, plan_of)


def open_plan(plan: bytes | StrPath) -> EngineRunner:
    """How trtlab runs an engine for its users: one with fixed shapes is replayed as a CUDA graph."""
    return EngineRunner(plan, replay=True)


def open_provider(graph: onnx.ModelProto, shapes: Shapes | None = None) -> TensorRTSessionRunner:
    """TensorRT inside ORT, with the operators that it refuses left to the CPU."""
    import_tensorrt_provider()
    parse = Parse()
    if tensorrt_installed():
        named = copy.deepcopy(graph)
        name_nodes(named)
        parse = parse_fully(named)
    refused = [refusal.operator for refusal in parse.refused if refusal.operator]
    return TensorRTSessionRunner(graph, shapes or {}, refused, parse.shape_inputs)


def require_backend(backend: str) -> None:
    """Refuse at once a backend that cannot run here, before any slow export or build."""
    if backend not in ONNX_BACKENDS:
        raise InputError(f"{backend!r} cannot run an ONNX model. Choose one of {', '.join(ONNX_BACKENDS)}.")
    if backend != "ort-cpu":
        require_gpu(f"The {backend} backend")
    if backend == "ort-tensorrt":
        import_tensorrt_provider()
