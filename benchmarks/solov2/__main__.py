"""SOLOv2 beside its peers: python -m benchmarks.solov2. docs/speed.md has the method and the figures."""

import argparse
import os
import platform
from collections.abc import Callable

import onnxruntime
import torch

from benchmarks.solov2 import accuracy, many, network, video
from helpers.base.gpu import gpu_usable
from helpers.engines import tensorrt_name

options = argparse.Namespace()
parts: dict[str, Callable[[], None]] = {
    "shape": network.measure_shapes,
    "network": lambda: network.measure_gpu(compiled=not options.no_compile),
    "video": lambda: video.measure_video(options.frames, options.runs),
    "results": lambda: video.measure_results(options.frames, options.runs),
    "nvdec": lambda: video.measure_nvdec(options.frames, options.runs),
    "many": lambda: many.measure(options.frames, options.runs),
    "many-whole": lambda: many.measure_whole(options.frames, options.runs),
    "memory": lambda: video.measure_memory(options.frames),
    "textbook": video.measure_textbook,
    "cpu": network.measure_cpu,
    "accuracy": lambda: accuracy.measure(*options.coco),
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=parts)
parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
parser.add_argument("--frames", type=int, default=4000, help="of each timed video, in hundreds, from 400")
parser.add_argument("--runs", type=int, default=3, help="of each timed video")
parser.add_argument("--coco", nargs=2, metavar=("ANNOTATIONS", "IMAGES"), help="for the part `accuracy`")
parser.parse_args(namespace=options)
if "accuracy" in (options.only or ()) and not options.coco:
    parser.error("the part `accuracy` needs --coco")
left_out = {"many-whole"} if options.coco else {"many-whole", "accuracy"}  # `many` includes the first.
possible = [part for part in (parts if gpu_usable() else ["cpu", "accuracy"]) if part not in left_out]

card = torch.cuda.get_device_name() if gpu_usable() else "no GPU"
print(f"{card}; {os.cpu_count()} CPU cores; Python {platform.python_version()}")
print(f"PyTorch {torch.__version__}; ONNX Runtime {onnxruntime.__version__}; {tensorrt_name()}")
for part in options.only or possible:
    parts[part]()
