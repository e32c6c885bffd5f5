import json
import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from helpers.assets import DEMO_VIDEO
from helpers.errors import InputError
from helpers.solov2 import best_ious, open_segmenter, segment_video
from helpers.solov2.pipeline.stages import Stages
from helpers.video import read_video


@pytest.fixture(scope="module")
def references(frames):
    pytorch = open_segmenter(backend="torch", score_threshold=0.55)
    return [pytorch(frame) for frame in frames]


def read_results(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_only_the_shipped_model_has_its_own_default_threshold(small_weights):
    choices = ({}, {"weights": small_weights}, {"score_threshold": 0})
    assert [open_segmenter(backend="torch", **choice).score_threshold for choice in choices] == [0.65, 0.5, 0]


@pytest.mark.slow
def test_the_walkers_get_separate_masks(references):
    for instances in references:
        assert len(instances) >= 4
        assert (instances.masks.sum(0) > 1).sum() < 0.15 * instances.masks.sum()
        assert all(20 < height < 200 for height in instances.boxes[:, 3])
        assert instances.boxes[:, 2].max() < 100  # A wider mask would cover two of them.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "precision"),
    [
        ("ort-cpu", "fp32"),
        pytest.param("ort-cuda", "fp16", marks=pytest.mark.gpu),
        pytest.param("tensorrt", "fp32", marks=pytest.mark.gpu),
        pytest.param("tensorrt", "fp16", marks=pytest.mark.gpu),
    ],
)
def test_masks_agree_with_pytorch(frames, references, backend, precision):
    segmenter = open_segmenter(backend=backend, precision=precision, score_threshold=0.5)
    assert segmenter.runner.backend == backend
    pairs = zip(frames, references, strict=True)
    ious = np.array([iou for frame, reference in pairs for iou in best_ious(segmenter(frame), reference)])
    print(f"{backend} {precision}: {len(ious)} instances, mean {ious.mean():.4f}, lowest {np.sort(ious)[:3]}")
    # A GPU's rounding can tip a tie between two cells that found the same person with different masks.
    assert (ious >= 0.95).mean() >= (1 if backend == "ort-cpu" else 0.9)
    assert ious.mean() >= 0.95
    assert ious.min() >= 0.7


@pytest.mark.parametrize(("cpu", "export"), [("AVX2", "export_winograd"), ("AVX512", "export_plain")])
def test_winograd_is_for_the_processors_where_it_gains(monkeypatch, cpu, export):
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: cpu)
    monkeypatch.setattr("helpers.solov2.inference.runners.cached_graph", lambda *given: given[-1].__name__)
    monkeypatch.setattr(
        "helpers.backends.open_runner",
        lambda graph, backend, _: SimpleNamespace(graph=graph, backend=backend),
    )
    assert open_segmenter(backend="ort-cpu", size=64).runner.graph == export


@pytest.mark.slow
def test_int8_on_the_cpu_finds_the_same_people(frames, references):
    segmenter = open_segmenter(backend="ort-cpu", precision="int8", score_threshold=0.5)
    pairs = zip(frames, references, strict=True)
    ious = np.array([iou for frame, reference in pairs for iou in best_ious(segmenter(frame), reference)])
    print(f"ort-cpu int8: {len(ious)} instances, mean {ious.mean():.4f}, lowest {np.sort(ious)[:3]}")
    assert 0.93 <= ious.mean() < 0.999  # FP32 would give 1.
    assert np.median(ious) >= 0.97
    assert ious.min() >= 0.5  # It tips more ties than FP16, but each mask still matches by COCO's rule.


@pytest.mark.parametrize("backend", ["torch", "tensorrt", "ort-cuda"])
def test_int8_is_refused_elsewhere(backend):
    with pytest.raises(InputError, match=r"fp32 only|ort-cpu backend only"):
        open_segmenter(backend=backend, precision="int8")


@pytest.mark.slow
def test_a_video_gives_a_video_and_results_that_match_it(trtlab, short_clip, tmp_path):
    output, results = tmp_path / "out.mp4", tmp_path / "results.jsonl"
    status, printed, _ = trtlab(
        "segment", short_clip, "-o", output, "--results", results, "--backend", "torch"
    )
    assert status == 0
    assert "on torch" in printed
    lines = read_results(results)
    assert {(line["source"], line["label"]) for line in lines} == {(short_clip.name, "person")}
    assert {line["frame"] for line in lines} == {0, 1, 2}
    with read_video(short_clip) as before, read_video(output) as after:
        changes = [np.abs(a.pixels.astype(int) - b.pixels).max(2) for a, b in zip(before, after, strict=True)]
    for line in lines:
        assert changes[line["frame"]][coco_mask.decode(line["segmentation"]) > 0].mean() > 40
    assert np.median(changes) < 5
    for track in {line["track"] for line in lines}:
        lefts = [line["bbox"][0] for line in lines if line["track"] == track]
        assert isinstance(track, int) and len(lefts) <= 3 and np.ptp(lefts) < 40
    assert len({line["track"] for line in lines}) < len(lines) / 2


@pytest.mark.slow
def test_results_alone_are_the_same_and_nothing_is_drawn(
    trtlab, short_clip, coarse_weights, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    model = "--backend", "torch", "--weights", coarse_weights, "--long-side", 256, "--score-threshold", 0.05
    with monkeypatch.context() as patch:
        patch.setattr("helpers.solov2.pipeline.stages.paint", None)
        assert trtlab("segment", short_clip, "--no-video", "--results", "alone.jsonl", *model)[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["alone.jsonl"]
    assert trtlab("segment", short_clip, "--results", "both.jsonl", *model)[0] == 0
    assert read_results(tmp_path / "alone.jsonl") == read_results(tmp_path / "both.jsonl") != []


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def test_batches_and_overlap_change_nothing(short_clip, tmp_path, backend):
    def run(batch, overlap):
        segmenter = open_segmenter(backend=backend, batch=batch, score_threshold=0.6)
        segment_video(segmenter, short_clip, tmp_path / "out.mp4", tmp_path / "out.jsonl", overlap=overlap)
        with read_video(tmp_path / "out.mp4") as video:
            return read_results(tmp_path / "out.jsonl"), list(video)

    (plain_lines, plain_frames), (fast_lines, fast_frames) = run(1, False), run(2, True)
    assert [line["frame"] for line in plain_lines] == [line["frame"] for line in fast_lines] != []
    assert [line["score"] for line in plain_lines] == pytest.approx(
        [line["score"] for line in fast_lines], abs=0.01
    )
    for plain, fast in zip(plain_lines, fast_lines, strict=True):
        rivals = [line["segmentation"] for line in fast_lines if line["frame"] == plain["frame"]]
        assert coco_mask.iou([plain["segmentation"]], rivals, [False] * len(rivals)).max() > 0.9
        assert fast["bbox"] == coco_mask.toBbox(fast["segmentation"]).tolist()
    for plain, fast in zip(plain_frames, fast_frames, strict=True):
        assert plain.time == fast.time
        assert np.abs(plain.pixels.astype(int) - fast.pixels).mean() < 2


@pytest.mark.slow
@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
def test_a_fault_leaves_no_thread_and_keeps_the_earlier_output(tmp_path, monkeypatch, fault):
    def fail(*arguments, **named):
        raise fault

    monkeypatch.setattr(
        "helpers.solov2.pipeline.stages." + ("paint" if fault is OSError else "Stages.encode"), fail
    )
    (output := tmp_path / "out.mp4").write_bytes(b"earlier")
    with pytest.raises(fault):
        segment_video(open_segmenter(backend="torch", size=64), DEMO_VIDEO, output, tmp_path / "out.jsonl")
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("ThreadPool")]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out.mp4": b"earlier"}


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_command_and_keeps_the_earlier_output(tmp_path):
    (output := tmp_path / "out.mp4").write_bytes(b"earlier")
    command = [sys.executable, "-m", "helpers", "segment", DEMO_VIDEO, "-o", output, "--backend", "torch"]
    # A background job would pass on its own deafness to Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, previous)
        while process.poll() is None and not list(tmp_path.glob(".partial-*")):
            time.sleep(0.05)
        time.sleep(1)  # Into the first frames.
        process.send_signal(signal.SIGINT)
        _, error = process.communicate(timeout=120)
    assert process.returncode == 130
    assert "Traceback" not in error
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out.mp4": b"earlier"}


def frames_of(path):
    with read_video(path) as video:
        return sum(1 for _ in video)


@pytest.mark.parametrize(("limit", "done"), [(1, 1), (2, 2), (9, 3)])
def test_a_limit_on_frames(short_clip, coarse_weights, tmp_path, limit, done):
    segmenter = open_segmenter(backend="torch", weights=coarse_weights, size=64, batch=2)
    summary = segment_video(segmenter, short_clip, tmp_path / "out.mp4", frames=limit)
    assert (summary.frames, frames_of(tmp_path / "out.mp4"), summary.interrupted) == (done, done, False)
    for wrong in (0, -1, 2.5, "3"):
        with pytest.raises(InputError, match="whole number above 0"):
            segment_video(segmenter, short_clip, tmp_path / "out.mp4", frames=wrong)


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [True, False])
def test_what_is_done_can_be_kept_after_an_interrupt(coarse_weights, tmp_path, monkeypatch, ctrl_c, overlap):
    encode, calls = Stages.encode, []

    def interrupted_encode(stages, batch):
        calls.append(batch)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        encode(stages, batch)

    monkeypatch.setattr(Stages, "encode", interrupted_encode)
    segmenter = open_segmenter(backend="torch", weights=coarse_weights, size=192, score_threshold=0.05)
    output, results = tmp_path / "out.mp4", tmp_path / "out.jsonl"
    summary = segment_video(segmenter, DEMO_VIDEO, output, results, keep_partial=True, overlap=overlap)
    assert (summary.interrupted, summary.frames, frames_of(output)) == (True, 2, 2)
    lines = read_results(results)
    assert (len(lines), {line["frame"] for line in lines}) == (summary.instances, {0, 1})


@pytest.mark.slow
def test_a_folder_gives_a_folder_even_where_nobody_is_found(trtlab, frames, tmp_path):
    (photos := tmp_path / "照片 [1]").mkdir()
    Image.fromarray(frames[0]).save(photos / "street.JPG")
    Image.new("RGB", (33, 71), "grey").save(photos / "wall.png")
    (photos / "notes.txt").write_text("not a picture")
    output, results = tmp_path / "out", tmp_path / "results.jsonl"
    assert trtlab("segment", photos, "-o", output, "--results", results, "--backend", "torch")[0] == 0
    assert {path.name: Image.open(path).size for path in output.iterdir()} == {
        "street.JPG": (768, 576),
        "wall.png": (33, 71),
    }
    assert {(line["source"], *line["segmentation"]["size"]) for line in read_results(results)} == {
        ("street.JPG", 576, 768)
    }


@pytest.mark.gpu
def test_export_build_and_segment_from_the_shell(trtlab, short_clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert trtlab("export", "--size", 512)[0] == 0
    assert trtlab("build", "solov2.onnx", "--precision", "fp16")[0] == 0
    status, printed, _ = trtlab("segment", short_clip, "--engine", "solov2.engine", "--results", "r.jsonl")
    assert status == 0
    assert "on tensorrt" in printed
    assert len(read_results(tmp_path / "r.jsonl")) >= 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.mp4"], "missing.mp4 does not exist"),
        (["empty.mp4"], "empty.mp4"),
        (["clip.mp4", "-o", "clip.mp4"], "Choose another output"),
        (["clip.mp4", "--results", "clip.mp4"], "Choose another output"),
        (["clip.mp4", "-o", "out.txt"], "out.txt"),
        (["clip.mp4", "--size", "700"], "multiple of 32"),
        (["clip.mp4", "--long-side", "700"], "multiple of 32"),
        (["clip.mp4", "--size", "64", "--long-side", "64"], "not both"),
        (["clip.mp4", "--no-video"], "give --results"),
        (["clip.mp4", "--decoder", "nvdec"], "NVIDIA GPU"),
        (["clip.mp4", "--score-threshold", "30"], "from 0 to 1"),
        (["clip.mp4", "--weights", "empty.mp4"], "empty.mp4"),
        (["clip.mp4", "--engine", "empty.mp4", "--backend", "torch"], "runs on tensorrt"),
        (["clip.mp4", "--backend", "tensorrt"], "needs an NVIDIA GPU"),
        (["clip.mp4", "--backend", "ort-cuda"], "needs an NVIDIA GPU"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(
    trtlab, short_clip, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.chdir(tmp_path)
    files = {"clip.mp4": short_clip.read_bytes(), "empty.mp4": b""}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    status, _, error = trtlab("segment", *arguments)
    assert status == 2
    assert message in error
    assert error.count("\n") == 1
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files
