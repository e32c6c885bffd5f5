"""What a failed download leaves, and a disk that takes no more, through each command."""

import os
from contextlib import contextmanager

import onnx
import pytest

from helpers.assets import DEMO_VIDEO
from helpers.base import cache
from helpers.base.files import refuse_overwriting, write_file
from helpers.errors import InputError
from helpers.video import read_video, write_image, write_video

QUICK = ("--backend", "torch", "--size", 64)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's limits and pipes")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def room_for(size):
    """The system fails any write past this many bytes of a file, as it does on a full disk."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (POINTER.encode(), "it is a Git LFS pointer"),
        (POINTER.replace("\n", "\r\n").encode("utf-8-sig"), "it is a Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html><title>Sign in</title></html>", "it is a web page"),
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        ("build", "bad.onnx"),
        ("check", "bad.onnx"),
        ("segment", "bad.mp4"),
        ("segment", *QUICK, "bad.jpg"),
        ("segment", DEMO_VIDEO, "--engine", "bad.engine"),
        ("export", "--weights", "bad.pth"),
        ("evaluate", "bad.json", "."),
    ],
    ids=lambda command: " ".join(map(str, command[:1] + command[-1:])),
)
def test_a_failed_download_is_named_for_what_it_is(trtlab, tmp_path, command, content, cause):
    [name] = [word for word in command if str(word).startswith("bad.")]
    (tmp_path / name).write_bytes(content)
    status, _, error = trtlab(*command)
    assert (status, error.count("\n")) == (2, 1)
    assert error.startswith(f"trtlab: {name} is not ")
    assert cause in error
    assert list(tmp_path.iterdir()) == [tmp_path / name]


@pytest.mark.slow
@posix
@pytest.mark.parametrize(
    "command",
    [
        pytest.param(("build", "relu.onnx", "-o", "out.engine"), marks=pytest.mark.tensorrt),
        ("segment", "street.png", *QUICK, "-o", "out.png"),
        *(("segment", "street.mp4", *QUICK, "-o", f"out{suffix}") for suffix in (".mp4", ".mkv", ".gif")),
    ],
    ids=lambda command: command[-1],
)
def test_a_full_disk_is_reported_and_keeps_the_earlier_file(
    trtlab, graph, tmp_path, command, unforked_workers
):
    onnx.save(graph("g (float[4] x) => (float[4] y) { y = Relu(x) }"), "relu.onnx")
    with read_video(DEMO_VIDEO) as clip, write_video("street.mp4", like=clip) as writer:
        writer.write(frame := next(iter(clip)))
    write_image("street.png", frame.pixels)
    (output := tmp_path / command[-1]).write_bytes(b"earlier")
    with room_for(10_000):
        status, _, error = trtlab(*command)
    assert (status, error) == (2, f"trtlab: There is no room for {output.name}: File too large.\n")
    assert output.read_bytes() == b"earlier"
    assert {path.name for path in tmp_path.iterdir()} == {
        "relu.onnx",
        "street.png",
        "street.mp4",
        output.name,
    }


@pytest.mark.parametrize("fault", [pytest.param("full", marks=posix), "not a folder"])
def test_a_cache_that_cannot_be_written_costs_only_a_warning(tmp_path, monkeypatch, caplog, fault):
    monkeypatch.setenv("TRTLAB_CACHE", str(tmp_path / "cache"))
    content = bytes(2**21)
    if fault == "full":
        with room_for(2**20):
            assert cache.load_or_make("key", lambda: content) == content
    else:
        (tmp_path / "cache").touch()
        assert cache.load_or_make("key", lambda: content) == content
    assert "Going on without the cache" in caplog.text
    assert cache.load("key") is None


def test_an_output_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(InputError, match=r"out\.bin cannot be written in notes"):
        write_file("notes/out.bin", b"")


@posix
def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo("pipe")
    with pytest.raises(InputError, match="pipe is a device or a pipe"):
        write_file("pipe", b"")
    assert (tmp_path / "pipe").is_fifo()


def test_the_input_is_known_under_another_name(tmp_path):
    (tmp_path / "clip.mp4").touch()
    (tmp_path / "twin.mp4").hardlink_to("clip.mp4")
    with pytest.raises(InputError, match="Choose another output"):
        refuse_overwriting("twin.mp4", "clip.mp4")


@pytest.mark.slow
@pytest.mark.tensorrt
@posix
def test_a_full_disk_is_no_verdict_on_a_model(trtlab, graph, unforked_workers):
    onnx.save(graph("g (float[4] x) => (float[4] y) { y = Relu(x) }"), "relu.onnx")
    with room_for(10_000):
        status, out, error = trtlab("check", "relu.onnx")
    assert (status, out) == (2, "") and "There is no room for temporary files in" in error
