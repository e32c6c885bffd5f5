"""Profiling with ONNX Runtime on the CPU."""

import json
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from helpers.errors import LabError
from helpers.measure.timing import calls_to_make, time_briefly
from helpers.sessions.session import ProfiledSessionRunner
from helpers.workflow.preparation.input_arrays import Arrays, as_tensors
from helpers.workflow.profile.layer_times import Call, Layer, Profile, median_times
from helpers.workflow.profile.origins import find_origins

_WARMUP_CALLS = 2  # The first, and the one that `calls_to_make` times.


def profile_session(model: onnx.ModelProto, sample: Arrays) -> Profile:
    feed = as_tensors(sample)
    with tempfile.TemporaryDirectory() as folder:
        runner = ProfiledSessionRunner(model, Path(folder))
        try:
            runner(feed)
            for _ in range(calls_to_make(lambda: runner(feed))):
                runner(feed)
        finally:
            trace = Path(runner.session.end_profiling())
        calls = read_calls(json.loads(trace.read_bytes()))
        optimized = onnx.load(runner.optimized_file, load_external_data=False).graph
    if not calls:
        raise LabError("One call runs more nodes than ONNX Runtime's profiler holds. Try a smaller input.")
    calls = calls[_WARMUP_CALLS:] or calls[-1:]
    origins, kinds = find_origins(model, optimized), {node.name: node.op_type for node in optimized.node}
    return Profile(
        backend=runner.backend,
        runtime=f"ONNX Runtime {ort.__version__}",
        device="CPU",
        inputs={name: array.shape for name, array in sample.items()},
        call_ms=time_briefly(lambda: runner(feed)).median_ms,
        calls=len(calls),
        layers=[Layer(n, kinds.get(n), ms, origins.get(n)) for n, ms in median_times(calls).items()],
    )


def read_calls(events: Iterable[Mapping[str, Any]]) -> list[Call]:
    """ORT lists each event when it ends. A Loop or an If covers the nodes in its body, which are dropped."""
    calls: list[Call] = []
    nodes: list[Mapping[str, Any]] = []
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            while nodes and nodes[-1]["ts"] > event["ts"]:
                nodes.pop()
            nodes.append(event)
        elif event["cat"] == "Session" and event["name"] == "model_run":
            calls.append([(node["name"].removesuffix("_kernel_time"), node["dur"] / 1000) for node in nodes])
            nodes = []
    return calls
