"""Several decoders against one, on each kind of file."""

import io
import threading
from contextlib import nullcontext
from fractions import Fraction
from itertools import islice

import av
import pytest
import torch

from helpers.solov2 import Segmenter, segment_video
from helpers.video import parallel, read_video
from helpers.video.intervals import cut_into_intervals
from helpers.video.parallel import gains_from_decoders, pictures_in_parallel
from helpers.video.reading import VideoReader
from helpers.video.yuv import coding_of

FRAMES, INTERVAL = 48, 8
FRAME_BYTES = 96 * 64 * 3 // 2


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """The stamps of the frames that the reader's own decoder made."""
    monkeypatch.setattr("helpers.video.intervals._FEWEST_PACKETS", 4)
    decode, stamps = VideoReader.decode, []

    def recorded(self, packets):
        for frame in decode(self, packets):
            stamps.append(frame.pts)
            yield frame

    monkeypatch.setattr(VideoReader, "decode", recorded)
    return stamps


@pytest.fixture
def video(make_video):
    def make(name="in.mp4", x264="", **form):
        options = {"x264-params": f"keyint={INTERVAL}:scenecut=0:bframes=2:b-adapt=0:subme=1:{x264}"}
        form = {"frames": FRAMES, "noise": 20} | ({} if "codec" in form else {"options": options}) | form
        return make_video(name, **form)

    return make


@pytest.fixture
def compare(alone):
    """Returns how many frames the reader's own decoder made, and the warning."""

    def read(path, several, frames, pixels):
        with read_video(path) as video:
            one = nullcontext(islice(video.pictures(), frames))
            with pictures_in_parallel(video, frames) if several else one as pictures:
                seen = [
                    (time, coding_of(frame), pixels and video.as_rgb(frame).tobytes())
                    for frame, time in pictures
                ]
        return seen, video.lost_frames, video.damage

    def both(path, frames=None, pixels=True):
        expected = read(path, False, frames, pixels)
        alone.clear()
        assert read(path, True, frames, pixels) == expected
        return len(alone), expected[2]

    return both


def packets_of(path):
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(
    "form",
    [
        {"sound": "aac"},
        {"name": "in.mkv", "colorspace": 1, "color_range": 2},
        {"name": "in.ts"},
        {"name": "in.mov", "turn": (-90,)},
        {"times": [Fraction(n * n + 20 * n, 1000) for n in range(FRAMES)]},
        {"times": [Fraction(n - 11, 25) for n in range(FRAMES)]},  # An edit list hides the first 11.
        {"x264": "keyint=1"},
        {"x264": "interlaced=1"},
    ],
    ids=str,
)
def test_several_decoders_give_the_frames_of_one(video, compare, form):
    assert compare(video(**form)) == (0, None)


@pytest.mark.parametrize(
    "form",
    [
        {"x264": "open-gop=1"},
        {"x264": "intra-refresh=1"},
        {"x264": "keyint=infinite"},
        {"name": "in.avi"},
        {"name": "in.h264"},
        {"name": "in.webm", "codec": "libvpx", "gop_size": INTERVAL},
    ],
    ids=str,
)
def test_one_decoder_does_a_file_that_cannot_be_cut(video, compare, form, monkeypatch):
    monkeypatch.setattr(parallel, "_MOST_BYTES", parallel._DECODERS * 2 * INTERVAL * FRAME_BYTES)
    assert compare(video(**form)) == (FRAMES, None)


@pytest.mark.parametrize(("x264", "count"), [("", FRAMES // INTERVAL), ("intra-refresh=1", 1)])
def test_a_keyframe_that_is_only_a_recovery_point_starts_no_interval(video, x264, count):
    with read_video(video(x264=x264)) as reader:
        packets, extradata = list(reader.packets())[:-1], reader.stream.codec_context.extradata
    assert sum(packet.is_keyframe for packet in packets) > 2
    assert len(list(cut_into_intervals(packets, extradata, FRAMES, None))) == count


@pytest.mark.parametrize("change", [{"size": (64, 48)}, {"x264": "chroma-qp-offset=6"}], ids=str)
def test_one_decoder_takes_over_where_the_parameters_change(video, compare, tmp_path, change):
    later = video("b.ts", times=[Fraction(FRAMES + 9 + n, 25) for n in range(20)], **change)
    (tmp_path / "in.ts").write_bytes(video("a.ts").read_bytes() + later.read_bytes())
    assert compare(tmp_path / "in.ts")[0] == INTERVAL + 20


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.ts"])
@pytest.mark.parametrize("packet", [2, 3 * INTERVAL, FRAMES - 1])
def test_damage_is_counted_as_by_one_decoder(video, compare, name, packet):
    """How FFmpeg conceals damage varies even with its number of threads, so only a cut's pixels count."""
    path = video(name, muxing={"movflags": "+faststart"} if name == "in.mp4" else None)
    (start, size), data = packets_of(path)[packet], path.read_bytes()
    path.write_bytes(data[:start] + bytes(size) + data[start + size :])
    compare(path, pixels=False)
    path.write_bytes(data[: start + size // 2])
    assert compare(path, pixels=name != "in.ts")[1]


def test_damage_inside_a_frame_goes_to_one_decoder(video, compare):
    path = video()
    (start, size), data = packets_of(path)[3 * INTERVAL + 1], bytearray(path.read_bytes())
    data[start + size // 4 : start + size] = b"\xff" * (size - size // 4)
    path.write_bytes(data)
    assert compare(path, pixels=False)[0] == FRAMES - 2 * INTERVAL


@pytest.mark.parametrize("frames", [1, INTERVAL, 2 * INTERVAL + 3])
def test_damage_far_beyond_the_frames_asked_for_is_not_reported(video, compare, frames):
    path = video(muxing={"movflags": "+faststart"})
    path.write_bytes(path.read_bytes()[:-10])
    assert compare(path, frames)[1] is None


def test_reading_ahead_is_bounded_and_an_interrupt_ends_every_thread(video, monkeypatch):
    threads, read = threading.active_count(), []
    with pytest.raises(KeyboardInterrupt), read_video(video(frames=12 * INTERVAL)) as reader:
        packets = reader.packets()
        monkeypatch.setattr(reader, "packets", lambda: (read.append(packet) or packet for packet in packets))
        with pictures_in_parallel(reader, None) as pictures:
            next(pictures)
            assert threading.active_count() > threads + parallel._DECODERS
            raise KeyboardInterrupt
    assert threading.active_count() == threads
    assert len(read) <= (parallel._DECODERS + 1) * INTERVAL + 1


@pytest.mark.parametrize(
    ("cores", "frames", "width", "gains"),
    [(16, None, 96, True), (2, None, 96, False), (16, FRAMES - 1, 96, False), (16, None, 64, False)],
)
def test_a_small_machine_or_a_small_job_keeps_one_decoder(video, monkeypatch, cores, frames, width, gains):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(parallel, "_FEWEST_FRAMES", FRAMES)
    monkeypatch.setattr(parallel, "_FEWEST_PIXELS", 96 * 64)
    with read_video(video(size=(width, 64))) as reader:
        assert gains_from_decoders(reader, frames) == gains


class Brightness:
    """In place of a network: a mask of the pixels that are not far below the mean."""

    backend = "brightness"

    def __init__(self, device):
        self.device = torch.device(device)

    def __call__(self, inputs):
        grey = inputs["image"][:, None, ::4, ::4].float().mean(4)
        mean = grey.mean((2, 3))
        return {
            "scores": mean / 255,
            "labels": mean.long() * 0,
            "masks": (grey > mean[..., None, None] - 9) * 1.0,
        }


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_results_are_those_of_one_decoder(video, alone, monkeypatch, device):
    for least in ("_FEWEST_CORES", "_FEWEST_FRAMES", "_FEWEST_PIXELS"):
        monkeypatch.setattr(parallel, least, 1)
    path, segmenter = video(), Segmenter(Brightness(device), ("light",), 64, 0.01, batch=2)
    one, several = io.StringIO(), io.StringIO()
    segment_video(segmenter, path, None, several, yuv=True, progress=False)
    assert not alone
    segment_video(segmenter, path, None, one, yuv=True, progress=False, codec_threads=2, replay=False)
    assert len(alone) == one.getvalue().count("\n") == FRAMES
    assert several.getvalue() == one.getvalue()
