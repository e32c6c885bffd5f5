"""Each kind of video is read with helpers.video and written again. PyAV alone judges the copy."""

import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc
from PIL import Image

from helpers.errors import InputError
from helpers.video import read_video, write_video
from helpers.video.writing import VIDEO_SUFFIXES

UNEVEN_TIMES = [Fraction(ms, 1000) for ms in (0, 40, 80, 400, 440, 1000, 1040, 1080, 1120, 1160)]


@pytest.fixture(autouse=True)
def no_false_alarm(caplog):
    yield
    assert not caplog.get_records("call")


@pytest.fixture
def pictures(picture):
    return [picture(index) for index in range(10)]


def assert_shows(path, pictures, times=None):
    with av.open(str(path.absolute())) as container:
        frames = list(container.decode(video=0))
    assert len(frames) == len(pictures)
    times = times or [index / 25 for index in range(len(pictures))]
    # AVI stores no time for showing a frame, only one for decoding it.
    stamps = [(frame.dts if path.suffix == ".AVI" else frame.pts) * frame.time_base for frame in frames]
    assert [float(stamp - stamps[0]) for stamp in stamps] == pytest.approx(times, abs=0.002)
    for frame, expected in zip(frames, pictures, strict=True):
        assert (frame.height, frame.width, frame.rotation) == (*expected.shape[:2], 0)
        middles = np.s_[frame.height // 4 :: frame.height // 2, frame.width // 4 :: frame.width // 2]
        assert np.abs(frame.to_ndarray(format="rgb24")[middles].astype(int) - expected[middles]).max() <= 8


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("in.mp4", "libx264", "yuv420p"),
        ("in.mov", "libx265", "yuv420p"),
        ("in.mkv", "libx264", "yuv444p"),
        ("in.webm", "libvpx-vp9", "yuv420p"),
        ("in.avi", "mjpeg", "yuvj422p"),
        ("in.avi", "libx264", "yuv420p"),
        ("in.avi", "mpeg4", "yuv420p"),
        ("in.ts", "libx264", "yuv420p"),
        ("in.ts", "mpeg2video", "yuv420p"),
        ("in.mp4", "libx265", "yuv420p10le"),
    ],
)
def test_containers_and_codecs(make_video, copy_video, pictures, name, codec, pixel_format):
    assert_shows(copy_video(make_video(name, codec, pixel_format=pixel_format)), pictures)


def test_a_gif_keeps_its_delays(tmp_path, copy_video, pictures):
    first, *rest = map(Image.fromarray, pictures[:4])
    first.save(tmp_path / "in.gif", append_images=rest, duration=[100, 500, 40, 100])
    assert_shows(copy_video(tmp_path / "in.gif"), pictures[:4], [0, 0.1, 0.6, 0.64])


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_the_extension_picks_the_codec(make_video, copy_video, pictures, suffix):
    output = copy_video(make_video(times=UNEVEN_TIMES), f"out{suffix.upper()}")
    assert_shows(output, pictures, UNEVEN_TIMES)
    with av.open(str(output)) as container:
        assert container.streams.video[0].name == {".webm": "vp9", ".gif": "gif"}.get(suffix, "h264")


def test_an_mp4_has_what_a_browser_needs(make_video, copy_video):
    output = copy_video(make_video("in.mkv", pixel_format="yuv444p10le"))
    with av.open(str(output)) as container:
        assert (container.streams.video[0].pix_fmt, container.duration) == ("yuv420p", 400_000)
    assert output.read_bytes().index(b"moov") < output.read_bytes().index(b"mdat")


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_phone_video_is_turned_upright(make_video, copy_video, pictures, degrees, mirrored):
    upright = [np.rot90(pixels, degrees // 90)[:, :: -1 if mirrored else 1] for pixels in pictures]
    assert_shows(copy_video(make_video(turn=(degrees, mirrored))), upright)


def test_odd_sides_are_read_as_they_are_and_written_even(make_video, copy_video, pictures):
    source = make_video(size=(95, 63), pixel_format="yuv444p")
    with read_video(source) as video:
        assert next(iter(video)).pixels.shape == (63, 95, 3)
    assert_shows(copy_video(source), pictures)


def test_grey(make_video, copy_video, pictures):
    greys = [(pixels @ [0.299, 0.587, 0.114])[..., None] for pixels in pictures]
    assert_shows(copy_video(make_video("in.mkv", "ffv1", pixel_format="gray")), greys)


@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", 6), ("ITU709", 1), ("BT2020", 9)])
@pytest.mark.parametrize(("name", "codec"), [("in.mp4", "libx264"), ("in.webm", "libvpx-vp9")])
def test_colour_tags_are_obeyed(make_video, copy_video, pictures, name, codec, matrix, tag, color_range):
    convert = {"dst_colorspace": matrix, "dst_color_range": color_range}
    source = make_video(name, codec, convert=convert, colorspace=tag, color_range=color_range)
    assert_shows(copy_video(source), pictures)


def test_hdr_stays_tagged_as_hdr(make_video, copy_video):
    tags = {"color_primaries": ColorPrimaries.BT2020, "color_trc": ColorTrc.ARIB_STD_B67}
    with av.open(
        str(copy_video(make_video("in.mov", "libx265", pixel_format="yuv420p10le", **tags)))
    ) as copy:
        frame = next(copy.decode(video=0))
    assert {name: getattr(frame, name) for name in tags} == tags


def test_wide_pixels_become_square_before_the_turn(make_video, copy_video, pictures):
    source = make_video(size=(48, 64), sample_aspect_ratio=Fraction(2), turn=(90,))
    assert_shows(copy_video(source), [np.rot90(pixels) for pixels in pictures])


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.ts"])
@pytest.mark.parametrize("start", [0, 36_000])
def test_uneven_times_from_any_start(make_video, copy_video, pictures, name, start):
    output = copy_video(make_video(name, times=[start + time for time in UNEVEN_TIMES]))
    assert_shows(output, pictures, UNEVEN_TIMES)
    with av.open(str(output)) as container:
        assert container.start_time == 0


def test_a_stream_without_timestamps(make_video, copy_video, pictures):
    assert_shows(copy_video(make_video("in.h264")), pictures)


@pytest.mark.parametrize("claimed", [3, 500])
def test_a_wrong_frame_count_in_the_header(make_video, copy_video, pictures, claimed):
    source = make_video("in.avi", "mjpeg", pixel_format="yuvj420p")
    content = bytearray(source.read_bytes())
    count_at = content.index(b"strh") + 40
    content[count_at : count_at + 4] = claimed.to_bytes(4, "little")
    source.write_bytes(content)
    with read_video(source) as video:
        assert video.expected_frames == claimed
    assert_shows(copy_video(source), pictures)


def test_a_size_change_midway(make_video, copy_video, pictures, tmp_path):
    parts = make_video("a.h264"), make_video("b.h264", size=(192, 128))
    (tmp_path / "joined.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_shows(copy_video(tmp_path / "joined.h264"), pictures * 2)


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_one_frame(make_video, copy_video, pictures, suffix):
    assert_shows(copy_video(make_video(frames=1), f"out{suffix}"), pictures[:1])


@pytest.mark.slow
def test_4k(make_video, copy_video, picture):
    source = make_video("in.avi", "mjpeg", pixel_format="yuvj420p", size=(3840, 2160), frames=2)
    assert_shows(copy_video(source), [picture(index, 3840, 2160) for index in range(2)])


@pytest.mark.parametrize("name", ["街道 [1] 100%d.mp4", *(["12:30.mp4"] if os.name == "posix" else [])])
def test_awkward_relative_names(make_video, pictures, tmp_path, monkeypatch, name):
    make_video(name, sound="aac")
    monkeypatch.chdir(tmp_path)
    with read_video(name) as video, write_video(f"0{name}", like=video) as writer:
        for frame in video:
            writer.write(frame)
    assert_shows(Path(f"0{name}"), pictures)


def test_an_unknown_extension_is_refused(make_video, copy_video):
    with pytest.raises(InputError, match=r"out\.wmv must end in one of \.mp4"):
        copy_video(make_video(), "out.wmv")


@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
@pytest.mark.parametrize(("quick", "control"), [(False, b"rc=crf"), (True, b"rc=cqp mbtree=0 qp=20")])
def test_the_quick_encoder_keeps_one_quantizer(make_video, tmp_path, suffix, quick, control):
    output = tmp_path / f"out{suffix}"
    with read_video(make_video()) as video, write_video(output, like=video, quick=quick) as writer:
        for frame in video:
            writer.write(frame)
    assert control in output.read_bytes()  # x264 writes its settings into the stream.
