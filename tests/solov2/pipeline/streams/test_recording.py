"""A live recording outlasts whatever ends it, and replaces nothing."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from helpers.assets import DEMO_VIDEO
from helpers.base.children import child_process
from helpers.solov2.pipeline.recording import open_recording
from helpers.solov2.pipeline.stages import Stages
from helpers.video import read_video
from helpers.video.reading import Frame
from helpers.video.writing import VIDEO_SUFFIXES
from tests.solov2.pipeline.streams.servers import length_of, lines_of

posix = pytest.mark.skipif(os.name == "nt", reason="needs signals and resource limits")


def record(suffix, count, *, quick=False, padding=0, at_end=lambda: None):
    """Frames of noise at ten a second, with a line for each."""
    random = np.random.default_rng(0)
    with (
        read_video(DEMO_VIDEO) as like,
        open_recording(Path(f"o{suffix}"), Path("r.jsonl"), like=like, quick=quick) as recording,
    ):
        for number in range(count):
            recording.writer.write(
                Frame(random.integers(256, size=(64, 96, 3), dtype="u1"), Fraction(number, 10))
            )
            print(json.dumps({"frame": number, "padding": " " * padding}), file=recording.lines)
            recording.commit(1)
        at_end()


def frames_in(results):
    numbers = [line["frame"] for line in lines_of(results)]
    assert numbers == list(range(len(numbers)))
    return len(numbers)


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_what_is_on_disk_plays_at_any_moment(suffix, quick, caplog):
    def as_if_killed():
        shutil.copy(f"o{suffix}", f"killed{suffix}")
        shutil.copy("r.jsonl", "killed.jsonl")

    record(suffix, 34, quick=quick, at_end=as_if_killed)
    assert length_of(f"o{suffix}") == frames_in("r.jsonl") == 34
    assert not caplog.records
    assert 28 <= frames_in("killed.jsonl") <= length_of(f"killed{suffix}")


@mock.patch("sys.dont_write_bytecode", True)  # Python would cache a module cut short.
def record_on_a_small_disk(room, suffix, padding=0):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(OSError) as failure:
            record(suffix, 1000, padding=padding)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert failure.value.errno == errno.EFBIG


@posix
def test_a_disk_with_room_for_no_frame_is_left_empty():
    record_on_a_small_disk(1000, ".mkv")
    assert not list(Path().iterdir())


@posix
@pytest.mark.parametrize("padding", [0, 10_000], ids=["the video", "the results"])
@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_a_full_disk(suffix, padding):
    record_on_a_small_disk(200_000, suffix, padding)
    assert 10 < (lines := frames_in("r.jsonl")) <= length_of(f"o{suffix}") <= lines + 12


@pytest.mark.slow
@pytest.mark.parametrize("fault", [RuntimeError("a bug"), OSError(errno.ENOSPC, "No space left")])
def test_an_exception_keeps_all_before_it(trtlab, tiny_model, web, monkeypatch, fault):
    encode, done = Stages.encode, []

    def failing(stages, work):
        if len(done) == 3:
            raise fault
        done.append(encode(stages, work))

    monkeypatch.setattr(Stages, "encode", failing)
    try:
        status, _, err = trtlab("segment", f"{web.url}/mjpeg", "-o", "o.mp4", "--results", "r", *tiny_model)
        assert status == 1 and "No space left. What came before is in o.mp4 and r" in err
    except RuntimeError as error:
        assert error is fault
    assert length_of("o.mp4") == 3
    assert {line["frame"] for line in lines_of("r")} == {0, 1, 2}


@posix
@pytest.mark.slow
@pytest.mark.parametrize("end", ["kill -9", "Ctrl-C in a pipeline"])
def test_the_command_is_ended_from_outside(tiny_model, web, wait_until, ctrl_c, end):
    flags = "-o", "o.mp4", "--results", "r" if end == "kill -9" else "-", *map(str, tiny_model)
    command = [sys.executable, "-m", "helpers", "segment", f"{web.url}/mjpeg", *flags]
    with child_process(command, stdout=subprocess.PIPE) as child:
        if end == "kill -9":
            wait_until(lambda: Path("r").exists() and '"frame": 3,' in Path("r").read_text())
            child.kill()
        else:
            assert any(json.loads(line)["frame"] == 3 for line in child.stdout)
            child.stdout.close()
            child.send_signal(signal.SIGINT)
        assert child.wait(120) in (-signal.SIGKILL, 130, 1)
    assert length_of("o.mp4") > (lines_of("r")[-1]["frame"] if end == "kill -9" else 3)


@pytest.mark.slow
def test_no_file_is_replaced(trtlab, tiny_model, web):
    for channel in (1, 2, 1):
        assert trtlab("segment", f"{web.url}/mjpeg?channel={channel}", "--frames", 1, *tiny_model)[0] == 0
    assert (len(list(Path().glob("*-segmented.mp4"))), len(list(Path().glob("*-segmented-2.mp4")))) == (2, 1)

    for name in ("door.mp4", "door-2.jsonl"):
        Path(name).write_text("earlier")
    flags = "-o", "door.mp4", "--results", "door.jsonl", "--frames", 2
    status, out, _ = trtlab("segment", f"{web.url}/mjpeg", *flags, *tiny_model)
    assert (status, length_of("door-3.mp4")) == (0, 2)
    assert "to door-3.mp4 and door-3.jsonl" in out
    assert Path("door.mp4").read_text() == Path("door-2.jsonl").read_text() == "earlier"
