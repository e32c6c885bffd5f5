import io
import json
from fractions import Fraction
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from torch.nn import functional as F

from helpers.measure.timing import StageClock
from helpers.solov2 import Segmenter, draw_instances
from helpers.solov2.inference.instances import encode_mask
from helpers.solov2.inference.run_lengths import counts_text, encode_runs
from helpers.solov2.pipeline.images import segment_images
from helpers.solov2.pipeline.loop import segment_batches
from helpers.solov2.pipeline.stages import Stages
from helpers.solov2.pipeline.warm_up import warm_up
from helpers.video import read_image, write_image
from helpers.video.batches import Batch

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (32, 32), (37, 53), (1100, 1000)])
def test_run_lengths_are_those_of_pycocotools(device, shape):
    shares = np.array([0, 1, 20 / max(40, np.prod(shape)), 0, 1 - 3 / max(6, np.prod(shape)), 0])
    masks = np.random.default_rng(0).random((6, *shape)) < shares[:, None, None]
    masks[3, 0, 0] = masks[5, -1, -1] = True
    table, spans = encode_runs(torch.tensor(masks, device=device), 200)
    texts = [counts_text(table[start:end].cpu().numpy().tobytes()) for start, end in spans.tolist()]
    assert texts == [encode_mask(mask)["counts"] for mask in masks]


class Blobs:
    """In place of a network: as many random masks as the image's first byte says. It reuses its outputs."""

    backend = "blobs"

    def __init__(self, device):
        self.device, self.outputs = torch.device(device), {}

    def __call__(self, inputs):
        counts = inputs["image"][:, 0, 0, 0].tolist()
        scores, masks = [], []
        for count in counts:
            random = torch.Generator().manual_seed(count)
            scores.append(torch.where(torch.randperm(20, generator=random) < count, 0.6, 0.0))
            scores[-1] += torch.rand(20, generator=random) * 0.4
            masks.append(
                F.interpolate(torch.rand(1, 20, 6, 6, generator=random) ** 3, 16, mode="bilinear")[0]
            )
            masks[-1][::5, :14] = 0  # These lie wholly in the padding.
        new = {"scores": torch.stack(scores), "masks": torch.stack(masks)}
        new["labels"] = torch.arange(20).repeat(len(counts), 1) % 2
        for name, tensor in new.items():
            self.outputs.setdefault(name, tensor.to(self.device)).copy_(tensor)
        return self.outputs


class Pictures(list):
    def __bool__(self):
        return True

    def write(self, frame):
        self.append(frame.pixels.copy())


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cramped", [False, True])
def test_the_pipeline_gives_what_single_frames_give(device, cramped, monkeypatch):
    """Through replays, a crowd that outgrows them, empty frames and a short last batch."""
    if cramped:
        monkeypatch.setattr("helpers.solov2.inference.masks._PIXELS_AT_ONCE", 3 * 2 * 90 * 120)
        monkeypatch.setattr("helpers.solov2.pipeline.stages._FIRST_RUNS_A_MASK", 2)
    counts = [0, 0] + [3, 0, 1, 4] * 12 + [20, 7] + [2, 9] * 20 + [5]
    frames = torch.tensor(counts).byte()[:, None, None, None].repeat(1, 90, 120, 3)
    segmenter = Segmenter(Blobs(device), ("cat", "traffic light"), 64, 0.5, batch=2)
    batches = [Batch([Fraction(0)] * len(pixels), pixels, None) for pixels in frames.split(2)]
    pictures, results = Pictures(), io.StringIO()
    hooks = {"advance": lambda _: None, "should_stop": lambda: False}
    segment_batches(segmenter, batches, pictures, results, name="x", overlap=True, yuv=False, **hooks)
    segment_batches(
        segmenter, batches, None, alone := io.StringIO(), name="x", overlap=True, yuv=False, **hooks
    )
    assert alone.getvalue() == results.getvalue()

    lines = [json.loads(line) for line in results.getvalue().splitlines()]
    assert 200 < len(lines) < sum(counts)
    for number, (frame, picture) in enumerate(zip(frames.numpy(), pictures, strict=True)):
        found, written = segmenter(frame), [line for line in lines if line["frame"] == number]
        assert [line["label"] for line in written] == found.labels
        assert [line["score"] for line in written] == pytest.approx(found.scores, abs=1e-4)
        assert [line["segmentation"] for line in written] == found.segmentations()
        assert all(line["bbox"] == coco_mask.toBbox(line["segmentation"]).tolist() for line in written)
        assert np.array_equal(picture, draw_instances(frame, found, [line["track"] for line in written]))


@pytest.mark.parametrize("device", DEVICES)
def test_warming_up_writes_nothing_and_leaves_the_network_alone(device):
    (runner := Mock()).device = torch.device(device)
    pictures, clock = Pictures(), StageClock()
    stages = Stages(Segmenter(runner, ("cat",), 64, batch=2), pictures, clock, with_runs=True)
    warm_up(Batch([Fraction(0)] * 2, torch.zeros(2, 90, 120, 3, dtype=torch.uint8), None), stages)
    assert (runner.call_count, len(pictures), len(clock.seconds)) == (0, 0, 0)


@pytest.mark.parametrize("device", DEVICES)
def test_images_of_any_size_give_what_single_frames_give(device, tmp_path):
    frames = [
        np.full((*shape, 3), count, np.uint8) for count, shape in [(9, (90, 120)), (0, (1, 1)), (4, (71, 33))]
    ]
    files = {tmp_path / f"{n}.png": tmp_path / f"{n}-drawn.png" for n in range(len(frames))}
    for file, frame in zip(files, frames, strict=True):
        write_image(file, frame)
    segmenter, results = Segmenter(Blobs(device), ("cat", "traffic light"), 64, 0.5, batch=2), io.StringIO()
    assert segment_images(segmenter, files, results).instances > 8

    lines = [json.loads(line) for line in results.getvalue().splitlines()]
    assert {line["track"] for line in lines} == {None}
    for (file, drawn), frame in zip(files.items(), frames, strict=True):
        found, written = segmenter(frame), [line for line in lines if line["source"] == file.name]
        assert [line["segmentation"] for line in written] == found.segmentations()
        assert [line["bbox"] for line in written] == found.boxes.tolist()
        assert np.array_equal(read_image(drawn), draw_instances(frame, found))
