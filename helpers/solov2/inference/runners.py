"""A runner of SOLOv2 for one shape of input, on any backend, through the cache.

An entry is keyed by the file of weights. So with a cached plan, the model is never made, and neither ONNX
nor ORT is imported: that would take longer than a short video does.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from helpers.assets import PERSON_RANGES
from helpers.base import cache
from helpers.base.gpu import gpu_usable
from helpers.engines import EngineRunner, tensorrt_installed
from helpers.engines.library import plan_target
from helpers.runner import Runner, TorchRunner, require_gpu
from helpers.solov2.export.end_to_end import OUTPUT_NAMES, EndToEnd, example_input
from helpers.solov2.model.config import Size, shape_of
from helpers.solov2.model.decoding import candidates_for
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.weights.files import Weights

if TYPE_CHECKING:
    import onnx

Export = Callable[[SOLOv2, Size, int], "onnx.ModelProto"]


def fastest_backend() -> str:
    if gpu_usable() and tensorrt_installed():
        return "tensorrt"
    from helpers.backends import available_backends

    return available_backends()[0]


def check_backend(backend: str) -> None:
    if backend == "tensorrt":
        require_gpu("The tensorrt backend")
        return
    from helpers.backends import require_backend

    require_backend(backend)


def open_for_size(weights: Weights, backend: str, precision: str, batch: int, size: Size) -> Runner:
    if backend == "torch":
        return TorchRunner(EndToEnd(weights.model(), size), OUTPUT_NAMES, "cuda" if gpu_usable() else "cpu")
    if backend == "tensorrt":
        return warmed(EngineRunner(cached_plan(weights, size, batch, precision), replay=True), size, batch)
    from helpers.backends import open_runner

    graph = cached_graph(weights, size, batch, _export_for(backend, precision))
    return _int8_session(graph) if precision == "int8" else open_runner(graph, backend, precision)


def _int8_session(graph: "onnx.ModelProto") -> Runner:
    import onnxruntime

    from helpers.sessions import SessionRunner

    options = onnxruntime.SessionOptions()
    # By default ORT's idle threads spin for so long that they hold up the codecs and the drawing.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    return SessionRunner(graph, "cpu", options)


def warmed(runner: Runner, size: Size, batch: int) -> Runner:
    """An engine's first call compiles kernels and captures a graph, which no frame should wait for."""
    runner(example_input(size, batch))
    return runner


def cached_plan(weights: Weights, size: Size, batch: int, precision: str) -> bytes:
    def build() -> bytes:
        from helpers.engines import build_plan
        from helpers.solov2.export.graph import export_solov2

        return build_plan(export_solov2(weights.model(), size, batch), precision=precision)

    return cache.load_or_make(_key(weights, size, batch, "plan", precision, plan_target()), build)


def cached_graph(weights: Weights, size: Size, batch: int, export: Export) -> "onnx.ModelProto":
    import onnx

    key = _key(weights, size, batch, export.__name__, cache.content_digest(PERSON_RANGES))
    return onnx.load_from_string(
        cache.load_or_make(key, lambda: export(weights.model(), size, batch).SerializeToString())
    )


def _key(weights: Weights, size: Size, batch: int, *form: str) -> str:
    settings = shape_of(size), batch, candidates_for(weights.score_threshold)
    return cache.made_by_our_code(weights.digest, str(settings), *form)


def _export_for(backend: str, precision: str) -> Export:
    from helpers.solov2.export.graph import export_plain, export_solov2, export_winograd
    from helpers.solov2.export.int8 import export_int8

    if backend != "ort-cpu":
        return export_solov2
    if precision == "int8":
        return export_int8
    # With AVX-512, Winograd's method saves little time and still costs memory. See docs/speed.md.
    return export_winograd if torch.backends.cpu.get_cpu_capability() == "AVX2" else export_plain
