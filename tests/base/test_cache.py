"""A cached graph or plan must not outlive a change to the code that made it."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers.base import cache
from helpers.engines import building, cached_plan
from helpers.solov2.inference.runners import cached_graph
from helpers.solov2.weights.files import Weights


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Add a line to a file in a copy of the package, which the cache takes for the real one."""
    package = shutil.copytree(cache._PACKAGE, tmp_path / "helpers", ignore=shutil.ignore_patterns("assets"))
    monkeypatch.setattr(cache, "_PACKAGE", package)
    monkeypatch.setenv("TRTLAB_CACHE", str(tmp_path / "cache"))
    return lambda name: (package / name).write_bytes((package / name).read_bytes() + b"changed = True\n")


def test_a_graph_is_exported_again_after_an_edit_in_any_folder(edit, graph):
    model, exports = Weights(), []

    def export(*arguments):
        exports.append(graph("g (float[1] x) => (float[1] y) { y = Relu(x) }"))
        return exports[-1]

    for count, file in enumerate(["solov2/model/head.py", "graphs/export.py", "runner.py"], start=1):
        assert cached_graph(model, 64, 1, export) == cached_graph(model, 64, 1, export)
        assert len(exports) == count
        edit(file)


@pytest.mark.tensorrt
def test_a_plan_is_built_again_after_the_fp16_conversion_or_a_library_changes(edit, graph, monkeypatch):
    model, plans = (
        graph("g (float[1] x) => (float[1] y) { y = Relu(x) }"),
        iter([b"first", b"second", b"third"]),
    )
    monkeypatch.setattr(building, "build_plan", lambda *_, **__: next(plans))
    assert [cached_plan(model, precision="fp16") for _ in range(2)] == [b"first", b"first"]
    edit("graphs/precision/half.py")
    assert cached_plan(model, precision="fp16") == b"second"
    monkeypatch.setattr(cache, "_library_versions", lambda: "a later onnx")
    assert cached_plan(model, precision="fp16") == b"third"


def test_what_old_code_makes_after_an_edit_is_not_served_to_the_new_code(edit, monkeypatch):
    edit("graphs/precision/half.py")
    before_restart = cache.made_by_our_code("plan")
    monkeypatch.setattr(cache, "_SOURCE_AT_IMPORT", cache._source_digest())
    assert cache.made_by_our_code("plan") != before_restart


def test_of_several_that_miss_an_entry_at_once_only_one_makes_it():
    made, ready = [], threading.Barrier(4)

    def make():
        made.append(time.sleep(0.2))
        return b"engine"

    def ask(_):
        ready.wait()
        return cache.load_or_make("wanted by four", make)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(4))) == [b"engine"] * 4
    assert len(made) == 1
