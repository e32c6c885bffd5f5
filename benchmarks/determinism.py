"""How often SOLOv2 in FP32 gives another result for the same frame, in each way of running it.

python -m benchmarks.determinism      # on an otherwise idle GPU: other work hides a race
"""

import argparse
import copy
from collections.abc import Callable

import onnx
import torch

from helpers.assets import DEMO_VIDEO
from helpers.backends import available_backends, open_runner
from helpers.engines import EngineRunner, cached_plan, tensorrt_name
from helpers.measure import time_calls
from helpers.measure.repeatability import repeat_calls
from helpers.runner import Runner, Tensors
from helpers.solov2 import export_solov2, letterbox, load_weights
from helpers.video import read_video

SIZE = 704
_BRANCH = """g (float[1, 100] scores) => (float[1, 100] chosen) {
    branch_zero = Constant<value = float {0}>()
    branch_total = ReduceSum<keepdims = 0>(scores)
    branch_any = Greater(branch_total, branch_zero)
    chosen = If<then_branch = a () => (float[1, 100] shares) { shares = Softmax(scores) },
                else_branch = b () => (float[1, 100] flipped) { flipped = Neg(scores) }>(branch_any)
}"""


def with_branch(solov2: onnx.ModelProto) -> onnx.ModelProto:
    """An If that depends on the data, so that the engine cannot be captured."""
    model, branch = copy.deepcopy(solov2), onnx.parser.parse_graph(_BRANCH)
    model.graph.node.extend(branch.node)
    model.graph.output.extend(branch.output)
    return model


def first_frame() -> Tensors:
    with read_video(DEMO_VIDEO) as clip:
        return {"image": letterbox(torch.tensor(next(iter(clip)).pixels), SIZE)[None].cuda()}


def _measure(name: str, runner: Runner, frame: Tensors, seconds: float) -> None:
    repeats, timing = repeat_calls(runner, frame, seconds), time_calls(lambda: runner(frame))
    print(f"| {name} | {repeats.differing:,} of {repeats.calls:,} | {timing.median_ms:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="of calls for each row")
    seconds = parser.parse_args().seconds
    model, frame = export_solov2(load_weights(), SIZE), first_frame()
    plan, branching = cached_plan(model), cached_plan(with_branch(model))
    ways: dict[str, Callable[[], Runner]] = {
        "Launched, `replay=False`": lambda: EngineRunner(plan, replay=False),
        "`EngineRunner`": lambda: EngineRunner(plan),
        "With an If, launched": lambda: EngineRunner(branching, replay=False),
        "With an If, `EngineRunner`": lambda: EngineRunner(branching),
    }
    if "ort-tensorrt" in available_backends():
        ways["`ort-tensorrt`"] = lambda: open_runner(model, "ort-tensorrt")
    print(f"{torch.cuda.get_device_name()}, {tensorrt_name()}\n| | Calls that differ | ms |\n|---|--:|--:|")
    for name, open_way in ways.items():
        _measure(name, open_way(), frame, seconds)


if __name__ == "__main__":
    main()
