"""Streams, from MediaMTX and from an HTTP server that the tests start on loopback."""

import errno
import os
import re
import signal
import threading
import time
from itertools import islice, pairwise
from pathlib import Path

import av
import pytest

from helpers.solov2.pipeline import live
from helpers.video import read_video
from helpers.video.streams.sources import Source, stream_source
from helpers.video.streams.stream import open_stream
from tests.solov2.pipeline.streams.servers import PASSWORD, RATE, length_of, lines_of


@pytest.mark.slow
def test_some_frames_of_a_stream_and_no_password_anywhere(camera, trtlab, tiny_model, tmp_path):
    status, out, err = trtlab("segment", camera.url, "--frames", 4, "--results", "r.jsonl", *tiny_model)
    assert status == 0
    [video] = tmp_path.glob("*.mp4")
    assert video.name == f"127-0-0-1-{camera.port}-{camera.name[-6:]}-segmented.mp4"
    assert length_of(video) == 4
    assert re.search(r"dropped: \d+. Reconnections: 0", out)
    assert {line["source"] for line in lines_of("r.jsonl")} <= {camera.name}
    assert PASSWORD not in out + err + Path("r.jsonl").read_text()
    assert PASSWORD.encode() not in video.read_bytes()


@pytest.mark.slow
def test_a_slow_reader_gets_new_frames_and_each_that_it_missed_is_counted(camera):
    numbers = []
    with open_stream(stream_source(camera.url)) as stream:
        time.sleep(0.5)  # As while an engine is built, which must not count.
        for picture in islice(stream.pictures(lambda: False), 4):
            numbers.append(int(picture.decoded.to_ndarray()[0, 0]))
            dropped = stream.dropped
            assert float(picture.time) == pytest.approx((numbers[-1] - numbers[0]) % 200 / RATE, abs=0.06)
            time.sleep(0.5)
    missed = sum((later - earlier) % 200 - 1 for earlier, later in pairwise(numbers))
    assert dropped == missed > 3


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends a signal")
def test_a_camera_that_restarts_and_ctrl_c_while_it_is_off(
    camera, trtlab, tiny_model, ctrl_c, wait_until, monkeypatch, caplog
):
    seen = []

    def watched(segmenter, stream, *arguments, **options):
        pictures = stream.pictures
        stream.pictures = lambda stop: (seen.append(p.decoded.width) or p for p in pictures(stop))
        return segment_stream(segmenter, stream, *arguments, **options)

    def outages():
        try:
            wait_until(lambda: len(seen) > 1)
            camera.switch_off()
            wait_until(lambda: "broke off" in caplog.text)
            camera.switch_on(width=128)
            wait_until(lambda: seen.count(128) > 1)
            camera.switch_off()
            wait_until(lambda: caplog.text.count("broke off") == 2)
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    segment_stream = live.segment_stream
    monkeypatch.setattr(live, "segment_stream", watched)
    (thread := threading.Thread(target=outages)).start()
    status, out, err = trtlab("segment", camera.url, "-o", "o.mp4", "--results", "r.jsonl", *tiny_model)
    thread.join()
    assert status == 130
    assert "Reconnections: 1" in out
    assert length_of("o.mp4") == len(seen)
    assert f"{len(lines_of('r.jsonl'))} instances in {len(seen)} frames" in out
    assert PASSWORD not in out + err + caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "said"), [("password", "401"), ("off", "refused")])
def test_a_stream_that_never_worked_is_bad_input(camera, trtlab, tiny_model, fault, said, tmp_path):
    if fault == "off":
        camera.switch_off()
    status, out, err = trtlab("segment", camera.url.replace(PASSWORD, f"{PASSWORD}x"), *tiny_model)
    assert status == 2
    assert f"{camera.name} cannot be opened" in err
    assert said in err
    assert PASSWORD not in out + err
    assert not list(tmp_path.iterdir())


def test_motion_jpeg_is_live_and_is_joined_again(web):
    with open_stream(stream_source(f"{web.url}/mjpeg")) as stream:
        times = [picture.time for picture in islice(stream.pictures(lambda: False), 8)]
    assert stream.reconnections
    assert times == sorted(set(times))


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["rtmp", "http"])
def test_rtmp_and_hls_are_live_and_their_path_shows_nowhere(camera, trtlab, tiny_model, tmp_path, scheme):
    status, out, err = trtlab("segment", camera.url_of(scheme), "--frames", 3, "--results", "r", *tiny_model)
    [video] = tmp_path.glob("*.mp4")
    assert (status, length_of(video)) == (0, 3)
    assert "Late frames dropped" in out
    assert not re.search(f"door|{PASSWORD}", out + err + video.name + Path("r").read_text())


def test_a_camera_with_no_frame_ready_is_waited_for(tiny_clip):
    """As on macOS, where EAGAIN comes between any two frames."""

    class Impatient:
        def __init__(self, container):
            self.format, self.packets = container.format, container.demux()

        def demux(self):
            for packet in self.packets:
                yield packet
                raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    with read_video(tiny_clip(Path("clip.mp4"), 5)) as video:
        video._container = Impatient(video._container)
        assert (len(list(video)), video.damage) == (5, None)


def test_a_device_is_read_as_a_live_source():
    """FFmpeg's test picture is a device, as a camera is."""
    with open_stream(Source("test card", "testsrc=size=96x64:rate=20,realtime", "lavfi")) as stream:
        assert (stream.connector.is_live, stream.frame_shape()) == (True, (64, 96))
        assert len(list(islice(stream.pictures(lambda: False), 3))) == 3


@pytest.mark.gpu
def test_a_live_source_on_a_gpu_for_long_enough_to_be_replayed(trtlab, tiny_model, web):
    flags = "--frames", 24, "-o", "o.mp4", "--results", "r.jsonl"
    assert trtlab("segment", f"{web.url}/mjpeg", *flags, *tiny_model)[0] == 0
    assert length_of("o.mp4") == 24


@pytest.mark.parametrize(
    ("system", "text", "address", "kind"),
    [
        ("linux", "0", "/dev/video0", "v4l2"),
        ("linux", "camera:2", "/dev/video2", "v4l2"),
        ("darwin", "camera:0", "0:none", "avfoundation"),
        ("win32", "camera:USB Camera", "video=USB Camera", "dshow"),
    ],
)
def test_the_names_of_cameras(monkeypatch, system, text, address, kind):
    monkeypatch.setattr("sys.platform", system)
    source = stream_source(text)
    assert (source.address, source.format) == (address, kind)


def test_a_file_named_like_a_camera_is_a_file():
    Path("0").touch()
    assert stream_source("0") is None


URL = f"rtsp://admin:{PASSWORD}@127.0.0.1:1/door"


@pytest.mark.parametrize(
    "arguments",
    [
        [URL, "a.mp4"],
        [URL, "--workers", 2],
        [URL, "--decoder", "nvdec"],
        ["a.mp4", "--batch", 1, URL],
        ["a.mp4", "--batch", URL],
        ["a.mp4", f"--frames={URL}"],
        ["a.mp4", "-o", URL],
        ["a.mp4", "--results", URL],
        [URL.replace("rtsp", "rstp")],
        [URL.replace("//", "/")],
        [URL.removeprefix("rtsp://")],
        [URL.replace("@", "/x@")],
        [f"rtmp:/127.0.0.1:1/live/{PASSWORD}"],
        [f"rtmp://127.0.0.1:1/live/{PASSWORD}", "a.mp4"],
        ["a.mp4", "--ca-file", f"https://127.0.0.1:1/{PASSWORD}/a.pem"],
    ],
)
def test_no_mistake_shows_the_password(trtlab, arguments):
    status, out, err = trtlab("segment", *arguments)
    assert status == 2
    assert PASSWORD not in out + err


def test_frames_of_a_file(trtlab, tiny_model, tiny_clip, tmp_path):
    clip = tiny_clip(tmp_path / "clip.mp4", 4)
    assert trtlab("segment", clip, "--frames", 2, *tiny_model)[0] == 0
    assert length_of("clip-segmented.mp4") == 2
    assert trtlab("segment", clip, "--frames", 0)[0] == 2
