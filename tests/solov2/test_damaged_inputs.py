"""Seeded damage to each kind of file that SOLOv2's commands read: it opens, or raises an InputError."""

import copy
import json
import random
from contextlib import suppress

import av
import numpy as np
import onnx
import pytest
import torch

from helpers.engines import ShapeRange
from helpers.engines.plan_files import BuildOptions, read_plan, sidecar_path, write_plan
from helpers.errors import InputError
from helpers.solov2 import load_weights
from helpers.solov2.data.coco import read_coco
from helpers.solov2.inference.instances import encode_mask
from helpers.solov2.training.data import load_training_set
from helpers.solov2.weights import save_weights
from helpers.solov2.weights.files import read_stored, write_stored
from helpers.video import read_video, write_video
from helpers.video.images import Page, read_pages, write_pages
from tools.record_mmdetection import FIXTURE

NESTED = b"[" * 100_000 + b"]" * 100_000
ODD_VALUES = [
    *(None, True, 0, -1, 2.5, 10**30, float("nan"), float("inf")),
    *("", "7", "x", "\0", "\ud800", "x" * 5000, [], [[]], ["x"], [None] * 6, {}, {"x": 1}),
]


def damaged_bytes(content, count, reach=None):
    """Cut, overwritten, shortened or lengthened, within the first `reach` bytes."""
    chance = random.Random(0)
    for _ in range(count):
        start = chance.randrange(min(reach or len(content), len(content)))
        length = chance.choice([1, 1, 2, 4, 64])
        before, after = content[:start], content[start + length :]
        fillings = (chance.randbytes(length), b"\xff" * length, bytes(length), b"", chance.randbytes(99))
        yield chance.choice([before, *(before + filling + after for filling in fillings)])


def damaged_values(document, count):
    """One value, at any depth, is gone or has become another."""

    def places(value, path=()):
        if isinstance(value, (dict, list)):
            for key in value if isinstance(value, dict) else range(min(len(value), 2)):
                yield (*path, key)
                yield from places(value[key], (*path, key))

    changes = [(place, value) for place in places(document) for value in (..., *ODD_VALUES)]
    for (*path, key), value in random.Random(0).sample(changes, min(count, len(changes))):
        holder = changed = copy.deepcopy(document)
        for step in path:
            holder = holder[step]
        if value is ...:
            del holder[key]
        else:
            holder[key] = value
        yield changed


def damaged_json(content, count):
    yield from (NESTED, b"[]", b"null", b'"x"', *damaged_bytes(content, count // 10))
    yield from (json.dumps(changed).encode() for changed in damaged_values(json.loads(content), count))


def try_each(path, contents, use):
    """A failure leaves the file that caused it at `path`."""
    use()
    refusals = 0
    for content in contents:
        path.write_bytes(content)
        try:
            use()
        except InputError:
            refusals += 1
    assert refusals


def test_coco_files(squares):
    document, mask = json.loads(squares.read_text()), np.tri(64, dtype=bool)
    first, second = document["annotations"][:2]
    first["iscrowd"] = 0

    def use():
        dataset = read_coco(squares, squares.parent)
        load_training_set(dataset.examples, dataset.classes, 64, torch.device("cpu"))

    for second["segmentation"] in (encode_mask(mask), {"size": [64, 64], "counts": [96, 4000]}):
        squares.write_text(json.dumps(document))
        try_each(squares, damaged_json(squares.read_bytes(), 300), use)


@pytest.mark.tensorrt
def test_plans_and_their_sidecars(graph, tmp_path):
    onnx.save(graph("g (float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }"), model := tmp_path / "model.onnx")
    plan, content = tmp_path / "model.engine", random.Random(0).randbytes(1000)
    write_plan(plan, content, BuildOptions(model, "fp16", {"x": ShapeRange((1, 4), (2, 4), (8, 4))}))
    sidecar = sidecar_path(plan).read_bytes()

    def use():
        assert read_plan(plan) == content

    try_each(plan, damaged_bytes(content, 50), use)
    plan.write_bytes(content)
    try_each(sidecar_path(plan), damaged_json(sidecar, 300), use)
    plan.write_bytes(b"cut")  # Now the sidecar's options go into the advice.
    for damaged in damaged_json(sidecar, 300):
        sidecar_path(plan).write_bytes(damaged)
        with pytest.raises(InputError):
            read_plan(plan)


@pytest.mark.slow
def test_weights(small_weights, tmp_path):
    save_weights(load_weights(small_weights), path := tmp_path / "compact.safetensors", compact=True)
    content, (tensors, header) = path.read_bytes(), read_stored(path)

    def use():
        with torch.no_grad():
            load_weights(path)(torch.zeros(1, 3, 64, 64))

    header_length = 8 + int.from_bytes(content[:8], "little")
    try_each(path, [*damaged_bytes(content, 12, header_length), *damaged_bytes(content, 6)], use)
    for config in damaged_json(header["config"].encode(), 40):
        write_stored(path, tensors, header | {"config": config.decode(errors="replace")})
        with suppress(InputError):
            use()


@pytest.mark.slow
@pytest.mark.parametrize("as_zip", [True, False])
def test_checkpoints(tmp_path, as_zip):
    recipe = json.loads(np.load(FIXTURE)["own/recipe"].item())
    one = torch.ones(1)  # Every tensor is a view of it, so that the file is nearly all structure.
    tensors = {name: one[0].expand(shape) for name, shape in recipe["shapes"].items()}
    content = {"meta": {"cfg": recipe["config"]}, "state_dict": tensors}
    torch.save(content, path := tmp_path / "epoch_1.pth", _use_new_zipfile_serialization=as_zip)
    try_each(path, damaged_bytes(path.read_bytes(), 40), lambda: load_weights(path))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, of damaged tags.
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".gif", ".bmp", ".avif", ".ppm", ".tga"])
def test_images(tmp_path, frames, suffix):
    write_pages(path := tmp_path / f"image{suffix}", [Page(frame[:24, :32]) for frame in frames[:2]])

    def use():
        assert all(page.pixels.shape[2:] == (3,) for page in read_pages(path))

    content = path.read_bytes()
    try_each(path, [*damaged_bytes(content, 30, 200), *damaged_bytes(content, 15)], use)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".avi", ".ts", ".gif"])
def test_videos(tmp_path, tiny_clip, suffix):
    def copy_video(source, output):
        with read_video(source) as video, write_video(output, like=video) as writer:
            for frame in video:
                writer.write(frame)

    copy_video(tiny_clip, path := tmp_path / f"video{suffix}")
    content = path.read_bytes()
    contents = [*damaged_bytes(content, 30, 700), *damaged_bytes(content, 30)]
    try_each(path, contents, lambda: copy_video(path, tmp_path / "out.mp4"))


@pytest.fixture(scope="module")
def tiny_clip(tmp_path_factory):
    """Six frames of noise, and silence."""
    with av.open(path := tmp_path_factory.mktemp("tiny") / "tiny.mkv", "w") as container:
        pictures, sound = container.add_stream("libx264", 25), container.add_stream("aac", 48_000)
        pictures.width = pictures.height = 32
        for pixels in np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8):
            container.mux(pictures.encode(av.VideoFrame.from_ndarray(pixels)))
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 11_520), np.float32), "fltp", "stereo")
        silence.sample_rate, silence.pts = 48_000, 0
        container.mux([*sound.encode(silence), *sound.encode(), *pictures.encode()])
    return path
