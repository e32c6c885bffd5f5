"""Loading PyTorch's kernels while an engine loads. CUDA would load each at its first use, one by one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import torch

from helpers.cuda_graph import between_captures
from helpers.measure.timing import StageClock
from helpers.runner import Tensors
from helpers.solov2.export.end_to_end import INPUT_NAME
from helpers.solov2.inference.segmenter import Segmenter
from helpers.solov2.model.config import MASK_STRIDE
from helpers.solov2.model.geometry import rectangle_for
from helpers.solov2.pipeline.stages import Stages
from helpers.video.batches import Batch

_READY_WITHIN_SECONDS = 0.005  # An engine that is loaded already leaves no wait to use.


class _Blank:
    """Gives outputs of the network's form, in which nothing is found."""

    backend = "none"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def __call__(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        count, height, width, _ = inputs[INPUT_NAME].shape
        masks = torch.zeros(count, 1, height // MASK_STRIDE, width // MASK_STRIDE, device=self.device)
        return {"scores": masks[..., 0, 0], "labels": masks[..., 0, 0].int(), "masks": masks}


def prepare_for(batch: Batch, stages: Stages) -> None:
    """Prepare the segmenter on this thread, where Ctrl-C can end a long build, and the stages on another."""
    prepared = Event()

    def meanwhile() -> None:
        if stages.segmenter.runner.device.type == "cuda" and not prepared.wait(_READY_WITHIN_SECONDS):
            warm_up(batch, stages)

    with ThreadPoolExecutor(1) as thread:
        warming = thread.submit(meanwhile)
        stages.segmenter.prepare(*batch.frame_shape)
        prepared.set()
    warming.result()


def warm_up(batch: Batch, stages: Stages) -> None:
    """Take the batch through a copy of the stages that has no network. Nothing is written."""
    real = stages.segmenter
    blank = Segmenter(_Blank(real.runner.device), real.classes, rectangle_for(*batch.frame_shape, real.size))
    with between_captures():
        list(replace(stages, segmenter=blank, clock=StageClock(wait_for_gpu=False)).process([batch]))
