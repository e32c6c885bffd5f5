"""The stages between decoding and encoding. Each takes the output of the one before.

None waits for work that it has just given the GPU. It starts a copy to the host and hands on an earlier
batch, so the GPU always has the next network to run while Python tracks and plans the drawing.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from helpers.base.background import lagging
from helpers.engines import EngineRunner
from helpers.measure.timing import StageClock
from helpers.solov2.inference.masks import Enlarger, describe_masks
from helpers.solov2.inference.run_lengths import counts_text
from helpers.solov2.inference.segmenter import Candidates, RunnerPerShape, Segmenter
from helpers.solov2.model.config import Shape, Size, shape_of
from helpers.solov2.model.geometry import fitted_shape, letterbox, padded
from helpers.solov2.pipeline.captions import largest_caption
from helpers.solov2.pipeline.overlay import Detection, paint, paint_yuv, plan_drawing
from helpers.solov2.pipeline.replay import Replayed
from helpers.solov2.pipeline.tracking import Tracker
from helpers.video.batches import Batch, frame_stream
from helpers.video.reading import Frame
from helpers.video.writing import VideoWriter
from helpers.video.yuv import Coding, to_resized_rgb, to_rgb, to_yuv

_FIRST_RUNS_A_MASK = 1024  # On average. It doubles whenever that is too few.
_SHAPES_KEPT = 8
_PLACES_STEP = 2
_BATCHES_REMEMBERED = 64
_BATCHES_BEHIND = 2  # So the GPU has work while Python waits for the GIL.


class Places:
    """Gives every frame the same number of places for instances. It seldom changes, so a graph can replay."""

    def __init__(self) -> None:
        self._needed: deque[int] = deque(maxlen=_BATCHES_REMEMBERED)

    def slots(self, chosen: list[Candidates]) -> np.ndarray:
        """Places x frames: the candidate in each place, or -1."""
        self._needed.append(max(1, *(len(candidates.slots) for candidates in chosen)))
        table = np.full((-(-max(self._needed) // _PLACES_STEP) * _PLACES_STEP, len(chosen)), -1)
        for frame, candidates in enumerate(chosen):
            table[: len(candidates.slots), frame] = candidates.slots
        return table


@dataclass
class Work:
    """A batch on its way, and what the stages have found so far."""

    batch: Batch
    on_device: dict[str, Tensor] = field(default_factory=dict)
    on_host: dict[str, Tensor] = field(default_factory=dict)
    copied: torch.cuda.Event | None = None
    """When all of `on_host` will have arrived."""
    chosen: list[Candidates] = field(default_factory=list)
    detections: list[list[Detection]] = field(default_factory=list)

    def fetch(self, tensors: dict[str, Tensor]) -> None:
        self.on_host |= {name: tensor.to("cpu", non_blocking=True) for name, tensor in tensors.items()}
        if (pixels := self.batch.pixels).is_cuda:
            self.copied = torch.cuda.Event(blocking=True)  # The default would keep a core busy.
            self.copied.record(torch.cuda.current_stream(pixels.device))

    def run_lengths(self) -> Iterator[list[str]]:
        """COCO's `counts` for each detection, a frame at a time."""
        runs, spans = self.on_host["runs"].numpy(), self.on_host["spans"].numpy().tolist()
        for frame, detections in enumerate(self.detections):
            yield [counts_text(runs[slice(*spans[seen.rank][frame])].tobytes()) for seen in detections]


@dataclass
class Stages:
    segmenter: Segmenter
    writer: VideoWriter | None
    clock: StageClock
    with_runs: bool
    yuv: bool = False
    overlap: bool = False
    replay: bool = False
    stills: bool = False
    """The frames are separate images, for `annotate`: always drawn, and not tracked."""

    def __post_init__(self) -> None:
        device = self.segmenter.runner.device
        self._device, self._on_gpu = device, device.type == "cuda"
        self._describe = Replayed(_described, self.replay)
        self._enlarger = lru_cache(_SHAPES_KEPT)(lambda maps, frame: Enlarger(maps, frame, device))
        self._draws = self.stills or bool(self.writer)
        self._runs_a_mask = _FIRST_RUNS_A_MASK if self.with_runs else 0

    def process(self, batches: Iterable[Batch]) -> Iterator[Work]:
        tracked = self._track(self._arrived(self._enlarge(self._arrived(self._segment(batches)))))
        return self._draw(tracked) if self._draws else tracked

    def annotate(self, image: np.ndarray) -> tuple[np.ndarray, Work]:
        """One RGB image through all the stages: its annotated copy, and what was found."""
        [work] = self.process([Batch([Fraction(0)], torch.tensor(np.ascontiguousarray(image[None])), None)])
        self._wait(work, "wait for pictures")
        return work.on_host["drawn"][0].numpy(), work

    def encode(self, work: Work) -> None:
        if not self.writer:
            return
        self._wait(work, "wait for pictures")
        with self.clock.stage("encode"):
            for pixels, time in zip(work.on_host["drawn"].numpy(), work.batch.times, strict=True):
                if pixels.ndim == 2:
                    self.writer.write_yuv(pixels, time)
                else:
                    self.writer.write(Frame(pixels, time))

    def _segment(self, batches: Iterable[Batch]) -> Iterator[Work]:
        resize = Replayed(_network_input, self.replay)
        # Another runner may overwrite its outputs at the next call, as a `GraphedRunner` does.
        outputs_last = isinstance(self.segmenter.runner, EngineRunner | RunnerPerShape)
        for batch in batches:
            shape = batch.frame_shape
            size = self.segmenter.prepare(*shape)
            with self.clock.stage("resize"):
                pixels = self._receive(batch.pixels) if self._on_gpu else batch.pixels
                images = resize({"pixels": pixels}, coding=batch.coding, frame=shape, size=size)["images"]
            with self.clock.stage("network"):
                outputs = self.segmenter.run(images)
                maps = outputs["masks"] if outputs_last else outputs["masks"].clone()
                work = Work(batch._replace(pixels=pixels), {"maps": maps})
                work.fetch({name: outputs[name] for name in ("scores", "labels")})
            yield work

    def _enlarge(self, works: Iterable[Work]) -> Iterator[Work]:
        places = Places()
        for work in works:
            with self.clock.stage("enlarge masks"), self._beside_the_network():
                scores, labels = (work.on_host[name].numpy() for name in ("scores", "labels"))
                work.chosen = self.segmenter.choose(scores, labels)[: len(work.batch.times)]
                work.on_device["slots"] = self._upload(places.slots(work.chosen))
                self._start_masks(work)
            yield work

    def _start_masks(self, work: Work) -> None:
        maps, slots = work.on_device["maps"], work.on_device["slots"]
        described = self._describe(
            {"maps": maps, "slots": slots},
            enlarge=self._enlarger(maps.shape[2:], work.batch.frame_shape),
            runs_a_mask=self._runs_a_mask,
            with_owners=self._draws,
        )
        if self._draws:
            work.on_device["owners"] = described["owners"].clone()
        work.fetch({name: tensor for name, tensor in described.items() if name != "owners"})

    def _track(self, works: Iterable[Work]) -> Iterator[Work]:
        tracker = Tracker()
        for work in works:
            while self.with_runs and (spans := work.on_host["spans"].numpy()).min() < 0:
                had = len(work.on_host["runs"]) // spans[..., 0].size
                self._runs_a_mask = max(self._runs_a_mask, 2 * had)
                with self._beside_the_network():
                    self._start_masks(work)
                self._wait(work, "wait for the GPU")
            with self.clock.stage("track"):
                all_boxes = work.on_host["boxes"].numpy().swapaxes(0, 1).tolist()
                for (_, labels, scores), boxes in zip(work.chosen, all_boxes, strict=True):
                    ranks = [rank for rank, box in enumerate(boxes) if box[2]]  # Not wholly in the padding.
                    tracks = tracker.identify([boxes[n] for n in ranks], [labels[n] for n in ranks])
                    work.detections.append(
                        [
                            Detection(
                                rank, labels[rank], scores[rank], boxes[rank], None if self.stills else track
                            )
                            for rank, track in zip(ranks, tracks, strict=True)
                        ]
                    )
                del work.on_device["maps"]
            yield work

    def _draw(self, works: Iterable[Work]) -> Iterator[Work]:
        annotate = Replayed(_annotated, self.replay)
        caption = cache(lambda shape: largest_caption(self.segmenter.longest_labels, shape))
        for work in works:
            with self.clock.stage("draw"):
                shape, places = work.batch.frame_shape, len(work.on_host["boxes"])
                plan = plan_drawing(work.detections, places, shape, caption(shape))
                tensors = {"pixels": work.batch.pixels, "owners": work.on_device.pop("owners")}
                if self._on_gpu:
                    tensors["owners"].record_stream(torch.cuda.current_stream(self._device))
                tensors |= {name: self._upload(array) for name, array in plan.items()}
                as_yuv = self.yuv and self.writer is not None and self.writer.takes_yuv(*shape)
                work.fetch(annotate(tensors, coding=work.batch.coding, as_yuv=as_yuv))
            yield work

    def _arrived(self, works: Iterable[Work]) -> Iterator[Work]:
        for work in lagging(works, _BATCHES_BEHIND if self.overlap and self._on_gpu else 0):
            self._wait(work, "wait for the GPU")
            yield work

    def _beside_the_network(self) -> AbstractContextManager[object]:
        """For work whose inputs the host has waited for. The network's kernels do not fill a large card."""
        return torch.cuda.stream(_mask_stream(self._device)) if self._on_gpu else nullcontext()

    def _wait(self, work: Work, stage: str) -> None:
        if work.copied and not work.copied.query():
            with self.clock.stage(stage):
                work.copied.synchronize()

    def _receive(self, pixels: Tensor) -> Tensor:
        ours = torch.cuda.current_stream(self._device)
        if not pixels.is_cuda:
            with torch.cuda.stream(theirs := frame_stream(self._device)):
                pixels = pixels.to(self._device, non_blocking=True)
            ours.wait_stream(theirs)
        pixels.record_stream(ours)
        return pixels

    def _upload(self, array: np.ndarray) -> Tensor:
        staged = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=self._on_gpu)
        staged.numpy()[:] = array  # PyTorch's own copy would wake a thread on every core.
        return staged.to(self._device, non_blocking=True)


@cache  # PyTorch keeps memory for each stream that it meets.
def _mask_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _network_input(pixels: Tensor, coding: Coding | None, frame: Shape, size: Size) -> dict[str, Tensor]:
    if not coding:
        return {"images": letterbox(pixels, size)}
    return {"images": padded(to_resized_rgb(pixels, coding, fitted_shape(*frame, max(shape_of(size)))), size)}


def _described(maps: Tensor, slots: Tensor, **settings: Any) -> dict[str, Tensor]:
    return describe_masks(maps[torch.arange(slots.shape[1], device=slots.device), slots], slots, **settings)


def _annotated(pixels: Tensor, coding: Coding | None, as_yuv: bool, **drawing: Tensor) -> dict[str, Tensor]:
    if coding and as_yuv:
        return {"drawn": paint_yuv(pixels, coding, **drawing)}
    drawn = paint(to_rgb(pixels, coding) if coding else pixels, **drawing)
    return {"drawn": to_yuv(drawn) if as_yuv else drawn}
