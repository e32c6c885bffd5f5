"""From a frame on the device to its final instances."""

from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from benchmarks.solov2 import peers
from helpers.assets import DEMO_VIDEO
from helpers.cuda_graph import GraphedRunner
from helpers.engines import EngineRunner, cached_plan
from helpers.graphs import to_fp16
from helpers.measure import time_calls
from helpers.runner import Runner, TorchRunner
from helpers.sessions import SessionRunner
from helpers.solov2 import Instances, Segmenter, best_ious, letterbox, load_weights, open_segmenter
from helpers.solov2.export.graph import (
    INPUT_NAME,
    OUTPUT_NAMES,
    EndToEnd,
    example_input,
    export_plain,
    export_solov2,
    export_winograd,
)
from helpers.solov2.inference.segmenter import RunnerPerShape
from helpers.solov2.model.config import DEFAULT_SIZE, Size, shape_of
from helpers.solov2.model.geometry import rectangle_for
from helpers.solov2.weights.files import PERSON_THRESHOLD
from helpers.video import read_video

FITTED = rectangle_for(720, 1280, DEFAULT_SIZE)
_PERCENTILES = (10, 50, 90)


def measure_gpu(*, compiled: bool) -> None:
    for batch in (1, 8):
        _measure_batch(batch, compiled)


def measure_shapes() -> None:
    print("\nThe engine on 16:9 frames, batch 8")
    contenders: dict[str, tuple[Runner, Size]] = {
        "TensorRT FP16, square": (_ours(DEFAULT_SIZE, backend="tensorrt", batch=8), DEFAULT_SIZE),
        "TensorRT FP16, fitted": (_ours(FITTED, backend="tensorrt", batch=8), FITTED),
    }
    _take_turns(contenders, _frames(stop=80, step=10)[None], turns=200)


def measure_cpu() -> None:
    print(f"\nOn the CPU, with {torch.backends.cpu.get_cpu_capability()}, 16:9 frames, batch 1")
    model = load_weights()
    plain, winograd = (SessionRunner(way(model, FITTED, 1)) for way in (export_plain, export_winograd))
    contenders: dict[str, tuple[Runner, Size]] = {
        "PyTorch eager, FP32": (TorchRunner(EndToEnd(model, FITTED), OUTPUT_NAMES), FITTED),
        "ort-cpu, square": (_ours(DEFAULT_SIZE, backend="ort-cpu"), DEFAULT_SIZE),
        "ort-cpu, without Winograd": (plain, FITTED),
        "ort-cpu, with Winograd": (winograd, FITTED),
        "ort-cpu, INT8": (_ours(FITTED, backend="ort-cpu", precision="int8"), FITTED),
    }
    # In only a few frames, the ties that INT8 tips would decide the check.
    _take_turns(contenders, _frames(step=4)[:, None], turns=20)


def _ours(size: Size, **options: Any) -> Runner:
    runner = open_segmenter(**options).runner
    assert isinstance(runner, RunnerPerShape)
    return runner.open_for(shape_of(size))


def _take_turns(contenders: dict[str, tuple[Runner, Size]], batches: np.ndarray, turns: int) -> None:
    """In turns, so that a busy spell on the machine slows them all alike."""
    calls, ious = [], []
    expected = cache(lambda size: [_reference(size)(frame) for frames in batches for frame in frames])
    for name, (runner, size) in contenders.items():
        ious.append(_check(name, runner, size, batches, expected(size)))
        images = letterbox(torch.tensor(batches[0], device=runner.device), size)
        calls.append(partial(runner, {INPUT_NAME: images}))
    times = [[time_calls(call, warmup=1, runs=1).median_ms for call in calls] for _ in range(turns)]
    spreads = np.percentile(times, _PERCENTILES, axis=0).T
    for name, iou, spread in zip(contenders, ious, spreads, strict=True):
        _print_row(name, *spread, note=f"mean IoU {iou:.3f}, {spreads[0, 1] / spread[1]:.2f} times the first")


def _measure_batch(batch: int, compiled: bool) -> None:
    print(f"\nOn the GPU, 16:9 frames, batch {batch}")
    frames, example = _frames(stop=10 * batch, step=10), example_input(FITTED, batch)
    expected = [_reference(FITTED)(frame) for frame in frames]
    graph = export_solov2(load_weights(), FITTED, batch)
    plan, half = cached_plan(graph, precision="fp16"), to_fp16(graph)
    launched, ours = EngineRunner(plan, replay=False), EngineRunner(plan, replay=True)
    _report("TensorRT FP16, launched", launched, frames, expected)
    _report("TensorRT FP16, replayed (ours)", ours, frames, expected)
    graphed = GraphedRunner(launched, example)
    _print_timing("TensorRT FP16, bare graph replay", graphed.graph.replay)

    second = EngineRunner(plan, replay=False)
    contenders: dict[str, Callable[[], Runner]] = {
        "TensorRT FP16, Polygraphy's runner": partial(peers.Polygraphy, second.context),
        "PyTorch eager, FP32": lambda: _reference(FITTED).runner,
        "PyTorch FP16, CUDA graph": partial(peers.pytorch_fp16, example, rewrite=False),
        "PyTorch FP16, CUDA graph, rewritten": partial(peers.pytorch_fp16, example, rewrite=True),
        "ORT CUDA FP16, CUDA graph, NCHW": partial(peers.OrtCudaGraph, half, example, nhwc=False),
        "ORT CUDA FP16, CUDA graph, NHWC": partial(peers.OrtCudaGraph, half, example, nhwc=True),
    }
    if compiled:
        contenders["torch.compile FP16, graph, rewritten"] = partial(
            peers.pytorch_fp16, example, rewrite=True, compiled=True
        )
    for name, make in contenders.items():
        try:
            _report(name, make(), frames, expected)
        except Exception as error:  # One peer's failure is a result, and the others still run.
            print(f"  {name:<38} failed: {error!r:.300}")


@cache
def _reference(size: Size) -> Segmenter:
    square = None if size == FITTED else DEFAULT_SIZE
    return open_segmenter(backend="torch", size=square, score_threshold=PERSON_THRESHOLD + 0.05)


def _frames(stop: int | None = None, step: int = 1) -> np.ndarray:
    """The middle of the demo clip, at 16:9."""
    with read_video(DEMO_VIDEO) as clip:
        return np.stack([frame.pixels[72:-72] for frame in islice(clip, 0, stop, step)])


def _report(name: str, runner: Runner, frames: np.ndarray, expected: list[Instances]) -> None:
    iou = _check(name, runner, FITTED, frames[None], expected)
    inputs = {INPUT_NAME: letterbox(torch.tensor(frames, device=runner.device), FITTED)}
    _print_timing(name, partial(runner, inputs), f"mean IoU {iou:.3f}")


def _check(name: str, runner: Runner, size: Size, batches: np.ndarray, expected: list[Instances]) -> float:
    """The mean IoU of the runner's masks with PyTorch's in FP32."""
    segmenter = Segmenter(runner, _reference(size).classes, size, batch=len(batches[0]))
    found: list[Instances] = []
    for frames in batches:
        found.extend(segmenter.segment_batch(torch.tensor(frames, device=runner.device)))
    iou = np.concatenate([best_ious(*pair) for pair in zip(found, expected, strict=True)]).mean()
    if not iou >= 0.95:
        raise AssertionError(f"{name} is wrong: its masks' mean IoU is {iou:.2f}")
    return float(iou)


def _print_timing(name: str, call: Callable[[], object], note: str = "") -> None:
    _print_row(name, *map(time_calls(call, warmup=20, runs=100).percentile_ms, _PERCENTILES), note=note)


def _print_row(name: str, *spread: float, note: str) -> None:
    low, median, high = spread
    print(f"  {name:<38} {median:8.3f} ms  (p10 {low:.3f}, p90 {high:.3f})  {note}", flush=True)
