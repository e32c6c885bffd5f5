"""The real server, with a model that imports nothing heavy. Lesson 18 itself covers inference."""

import json
import os
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest

from helpers.base.cache import cache_folder
from helpers.base.children import child_process, our_import_path
from helpers.book import TritonServer
from helpers.book.extras import packages, triton_server
from helpers.errors import LabError

CACHE_WITH_EXTRAS = cache_folder()  # Before the tests get a cache of their own.
CONFIG = """backend: "python"
instance_group { kind: KIND_CPU }
input { name: "x" data_type: TYPE_FP32 dims: [1] }
output { name: "y" data_type: TYPE_FP32 dims: [1] }"""
MODEL = """import time, helpers
class TritonPythonModel:
    def initialize(self, args):
        open("loading", "w").close()
        {}
    def execute(self, requests):
        return []"""
KERNEL = """import sys, time
from helpers.book import TritonServer
server = TritonServer(sys.argv[1])
server.start()
open(sys.argv[1] + "/ready", "w").close()
time.sleep(600)"""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTLAB_CACHE", str(CACHE_WITH_EXTRAS))
    if not triton_server.can_serve() and os.environ.get("TRTLAB_TEST_EXTRAS") != "1":
        pytest.skip("needs the extra triton-server")

    def write(on_loading="pass"):
        folder = tmp_path / "my lessons"
        (folder / "models/toy/1").mkdir(parents=True)
        (folder / "models/toy/config.pbtxt").write_text(CONFIG)
        (folder / "models/toy/1/model.py").write_text(MODEL.format(on_loading))
        return folder

    return write


def soon(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def shared_memory(processes):
    files = {Path(region.path) for process in processes for region in process.memory_maps()}
    return {file for file in files if file.name.startswith("trtlab_triton_")}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_gone(processes, memory):
    assert len(processes) >= 2
    assert memory
    assert soon(lambda: not any(map(is_alive, processes)))
    assert soon(lambda: not any(file.exists() for file in memory))


@pytest.mark.slow
def test_it_listens_on_loopback_alone_follows_its_config_and_ends_with_stop_or_with_its_object(repository):
    server = TritonServer(folder := repository())
    server.start()
    processes, memory = server.processes(), shared_memory(server.processes())
    sockets = [entry for process in processes for entry in process.net_connections()]
    listening = {tuple(entry.laddr) for entry in sockets if entry.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.1", server.http_port), ("127.0.0.1", server.metrics_port)}
    server.start()
    assert server.processes() == processes

    (folder / "models/toy/config.pbtxt").write_text(f"{CONFIG}\nmax_batch_size: 7")
    server.start()
    assert_gone(processes, memory)
    with closing(HTTPConnection(server.host, server.http_port)) as connection:
        connection.request("GET", "/v2/models/toy/config")
        assert json.load(connection.getresponse())["max_batch_size"] == 7
    processes, memory = server.processes(), shared_memory(server.processes())
    server.stop()
    assert not any(map(is_alive, processes))
    assert_gone(processes, memory)

    server.start()
    processes, memory = server.processes(), shared_memory(server.processes())
    del server
    assert_gone(processes, memory)


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "on_loading"), [("ready", "pass"), ("loading", "time.sleep(600)")])
def test_a_killed_kernel_leaves_no_process_and_no_shared_memory(repository, moment, on_loading):
    folder = repository(on_loading)
    with child_process([sys.executable, "-c", KERNEL, folder], env=os.environ | our_import_path()) as kernel:
        assert soon((folder / moment).exists)
        processes = psutil.Process(kernel.pid).children(recursive=True)
        memory = shared_memory(processes)
        kernel.kill()
        assert_gone(processes, memory)


@pytest.mark.slow
def test_a_model_imports_what_the_kernel_can(repository, tmp_path, monkeypatch):
    (tmp_path / "café").mkdir()
    (tmp_path / "café/only_ours.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path / "café")
    folder = repository("import only_ours")
    TritonServer(folder).start()
    assert (folder / "imported").exists()


@pytest.mark.slow
def test_a_model_that_cannot_load_is_an_error_with_its_reason(repository):
    server = TritonServer(repository("raise ValueError('no weights')"))
    with pytest.raises(LabError, match="no weights"):
        server.start()
    assert server.processes() == []


def test_a_python_without_its_shared_library_is_told_how_to_add_it(monkeypatch, tmp_path):
    monkeypatch.setattr(packages, "is_installed", lambda name: True)
    monkeypatch.setattr(triton_server, "_PYTHON", "3.99")
    with pytest.raises(LabError, match=r"apt install libpython3\.99"):
        TritonServer(tmp_path).start()
