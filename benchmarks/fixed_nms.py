"""Time the NMS that `trtlab fix` writes, as an engine, beside ONNX Runtime's operator on the host.

    python benchmarks/fixed_nms.py

It needs a GPU that nothing else is using. A limit of 20 is unrolled, and 300 is a Loop.
"""

import time
from functools import partial
from itertools import product

import onnx
import onnx_ir as ir
import torch

from helpers.backends import open_plan
from helpers.engines import build_plan
from helpers.graphs.passes.registry import rewrite
from helpers.measure import time_calls
from helpers.sessions import SessionRunner

BOXES = 8400  # YOLOv8 at 640x640.
CLASSES = (80, 1)  # COCO's; and what torchvision's `nms` exports.
LIMITS, OBJECTS = (20, 300), (5, 100)


def operator(classes: int, limit: int) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18]>
        g (float[1, {BOXES}, 4] boxes, float[1, {classes}, {BOXES}] scores) => (int64[found, 3] kept)
            <int64[1] most = {{{limit}}}, float[1] iou = {{0.5}}, float[1] least = {{0.25}}> {{
            kept = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, iou, least)
        }}""")


def scene(classes: int, objects: int) -> dict[str, torch.Tensor]:
    """Objects of one class in a row, each found ten times."""
    boxes, scores = torch.rand(1, BOXES, 4) + 20, torch.rand(1, classes, BOXES) / 5
    boxes[0, :, 0] += 30 * (torch.arange(BOXES) // 10)
    scores[0, 0, : 10 * objects] += 0.5
    return {"boxes": boxes.cuda(), "scores": scores.cuda()}


def main() -> None:
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}: {BOXES} boxes. The host's time includes its copy.")
    print("| Classes | Limit | Objects | Build and load | Replayed | Engine | Host |\n" + "|---" * 7 + "|")
    for classes, limit in product(CLASSES, LIMITS):
        start = time.perf_counter()
        engine = open_plan(build_plan(ir.to_proto(rewrite(operator(classes, limit))[0])))
        ready, host = time.perf_counter() - start, SessionRunner(operator(classes, limit))
        for objects in OBJECTS:
            inputs = scene(classes, objects)
            outputs = engine(inputs)
            if not torch.equal(outputs["kept"][: outputs["kept_count"].item()].cpu(), host(inputs)["kept"]):
                raise SystemExit(
                    f"The engine keeps other boxes, with a limit of {limit} and {objects} objects."
                )
            times = [f"{time_calls(partial(r, inputs), runs=15).median_ms:.2f} ms" for r in (engine, host)]
            print(
                f"| {classes}",
                limit,
                objects,
                f"{ready:.0f} s",
                engine.replays,
                *times,
                sep=" | ",
                end=" |\n",
            )


if __name__ == "__main__":
    main()
