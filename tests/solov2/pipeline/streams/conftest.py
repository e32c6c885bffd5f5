import os
import shutil
from dataclasses import replace
from itertools import islice

import pytest

from helpers.video.streams.sources import stream_source
from helpers.video.streams.stream import open_stream
from helpers.video.streams.tls import Tls
from tests.solov2.pipeline.streams.servers import Camera, Certificate, serving


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("helpers.video.streams.downloads.RETRY_PAUSES", (0, 0))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """One that names this machine, and one that names another."""
    folder = tmp_path_factory.mktemp("certificates")
    return Certificate.make(folder, "127.0.0.1"), Certificate.make(folder, "camera.test")


@pytest.fixture
def camera(request, tmp_path_factory, certificates):
    if not shutil.which("mediamtx"):
        assert not os.environ.get("TRTLAB_TEST_EXTRAS")
        pytest.skip("needs mediamtx, from conda-forge")
    camera = Camera(tmp_path_factory.mktemp("camera"), certificates[getattr(request, "param", 0)])
    try:
        camera.switch_on()
        yield camera
    finally:
        camera.switch_off()


@pytest.fixture
def web(frames):
    with serving(frames[0][150:342:3, 200:488:3]) as server:
        yield server


@pytest.fixture
def watch():
    """Read a URL of `numbered_frame`s. Returns their numbers, and the stream."""

    def read(url, limit=200, **tls):
        with open_stream(replace(stream_source(url), tls=Tls(**tls))) as stream:
            pictures = islice(stream.pictures(lambda: False), limit)
            return [int(picture.decoded.to_ndarray()[0, 0]) - 20 for picture in pictures], stream

    return read
