"""Batches, overlap and YUV against the plain loop, on each kind of video, with a person in it."""

import json
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest
from av.video.reformatter import ColorRange
from PIL import Image
from pycocotools import mask as coco_mask

from helpers.assets import DEMO_VIDEO
from helpers.solov2 import open_segmenter, segment_video
from helpers.video import read_video, writing

FRAMES = 3  # A whole batch of two, and part of another.
ON_ITS_SIDE = (128, 192)
FORMS = {
    "MP4, H.264, with sound": {"sound": "aac"},
    "MOV, HEVC, 10 bits": {"name": "in.mov", "codec": "libx265", "pixel_format": "yuv420p10le"},
    "MKV, grey": {"name": "in.mkv", "codec": "ffv1", "pixel_format": "gray"},
    "WebM, VP9": {"name": "in.webm", "codec": "libvpx-vp9"},
    "AVI, MJPEG": {"name": "in.avi", "codec": "mjpeg", "pixel_format": "yuvj422p"},
    "MPEG-TS, a late start": {"name": "in.ts", "times": [36_000 + Fraction(n, 25) for n in range(FRAMES)]},
    "full range": {"convert": {"dst_color_range": ColorRange.JPEG}, "color_range": ColorRange.JPEG},
    "a phone's tag": {"size": ON_ITS_SIDE, "turn": (-90,)},
    "odd sides": {"size": (191, 127), "pixel_format": "yuv444p"},
    "wide pixels": {"size": (96, 128), "sample_aspect_ratio": Fraction(2)},
    "uneven times": {"times": [Fraction(ms, 1000) for ms in (0, 40, 400)]},
    "long enough to be replayed": {"frames": 41},
    "one frame": {"frames": 1},
    "4K": {"name": "in.avi", "codec": "mjpeg", "pixel_format": "yuvj420p", "size": (3840, 2160), "frames": 1},
}


@pytest.fixture(scope="module")
def close_ups():
    with read_video(DEMO_VIDEO) as clip:
        frames = [frame.pixels for frame in islice(clip, FRAMES)]
    left, top, width, height = open_segmenter(backend="torch")(frames[0]).boxes[0]
    x, y = left + width // 2, top + height // 2
    return [Image.fromarray(frame).crop((x - 96, y - 64, x + 96, y + 64)) for frame in frames]


@pytest.fixture
def picture(close_ups):
    def make(index, width, height):
        # A phone stores its picture on its side.
        image = close_ups[index % FRAMES].rotate(90 if (width, height) == ON_ITS_SIDE else 0, expand=True)
        return np.array(image.resize((width, height)))

    return make


@pytest.fixture
def video(make_video):
    return lambda **form: make_video(**{"size": (192, 128), "frames": FRAMES} | form)


@pytest.fixture(scope="module", params=["torch", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def segmenters(request, coarse_weights):
    return [
        open_segmenter(backend=request.param, weights=coarse_weights, size=192, batch=batch)
        for batch in (1, 2)
    ]


@pytest.fixture
def assert_paths_agree(segmenters, tmp_path, monkeypatch):
    # Lossless, or the encoder's noise would be most of the difference.
    monkeypatch.setitem(writing._X264, "crf", "0")
    monkeypatch.setitem(writing.QUICK_X264, "qp", "0")

    def run(segmenter, source):
        output, results = tmp_path / "out.mp4", tmp_path / "out.jsonl"
        fast = segmenter.batch > 1
        segment_video(segmenter, source, output, results, overlap=fast, yuv=fast, progress=False)
        with read_video(output) as written:
            return [json.loads(line) for line in results.read_text().splitlines()], list(written)

    def check(source, frame_count):
        (plain_lines, plain_frames), (fast_lines, fast_frames) = (run(each, source) for each in segmenters)
        assert {line["frame"] for line in plain_lines} == set(range(frame_count))
        for plain, fast in zip(plain_lines, fast_lines, strict=True):
            assert (fast["frame"], fast["score"]) == pytest.approx((plain["frame"], plain["score"]), abs=0.02)
            assert coco_mask.iou([plain["segmentation"]], [fast["segmentation"]], [False]) > 0.95
        assert len(plain_frames) == frame_count
        for plain, fast in zip(plain_frames, fast_frames, strict=True):
            assert plain.time == fast.time
            # FFmpeg's quick conversion is a level or two dark, and a caption may lie one step aside.
            difference = np.abs(plain.pixels.astype(np.int16) - fast.pixels)
            assert difference.mean() < 3 and np.percentile(difference, 90) <= 3

    return check


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form(video, assert_paths_agree, form):
    assert_paths_agree(video(**form), form.get("frames", FRAMES))


@pytest.mark.slow
def test_a_gif(close_ups, assert_paths_agree, tmp_path):
    close_ups[0].save(tmp_path / "in.gif", append_images=close_ups[1:], duration=[100, 500, 40])
    assert_paths_agree(tmp_path / "in.gif", FRAMES)


@pytest.mark.slow
def test_a_size_change_inside_a_batch(video, assert_paths_agree, tmp_path):
    parts = video(name="a.h264"), video(name="b.h264", size=(384, 256))
    (tmp_path / "joined.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_paths_agree(tmp_path / "joined.h264", 2 * FRAMES)


def test_a_wrong_frame_count(video, assert_paths_agree):
    source = video(name="in.avi", codec="mjpeg", pixel_format="yuvj420p")
    content = bytearray(source.read_bytes())
    content[content.index(b"strh") + 40] = 1
    source.write_bytes(content)
    assert_paths_agree(source, FRAMES)
