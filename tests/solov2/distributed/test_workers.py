"""The command, in a process of its own, with workers of its own or on a Ray that keeps to loopback."""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from helpers.base.children import child_process, our_import_path, process_tree
from helpers.video import read_video

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="written for Linux")]
needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra `ray`")
PRIVATE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what makes Ray listen on loopback alone on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",  # Other users of this machine can reach loopback.
    "RAY_worker_niceness": "0",  # Ray would let any other program go first.
}
OFFLINE = Path(__file__).parents[2] / "offline"
TWO_NODES = """
import sys
from unittest import mock
from ray.cluster_utils import Cluster

# Even when it is off, the dashboard's process would ask clouds' metadata services where it is running.
with mock.patch("ray._private.node.Node.start_api_server"):
    cluster = Cluster(True, head_node_args={"include_dashboard": False, "no_monitor": True})
cluster.add_node()
print(cluster.address, flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def _offline_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(OFFLINE), our_import_path()["PYTHONPATH"]]))
    monkeypatch.setenv("TRTLAB_NETWORK_LOG", str(log := tmp_path / "network.log"))
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield
    assert not log.exists(), log.read_text()


@pytest.fixture
def started(tiny_model):
    @contextmanager
    def start(*arguments):
        command = [sys.executable, "-m", "helpers", "segment", *arguments, *tiny_model]
        command += ["-o", "out", "--results", "r.jsonl"]
        with (
            Path("printed").open("w") as log,
            child_process(list(map(str, command)), stdout=log, stderr=log) as child,
        ):
            yield child

    return start


def printed():
    return Path("printed").read_text()


def writers(processes):
    """The workers that are halfway through a video."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            files = [file.path for file in process.open_files() if ".partial-" in file.path]
            if any(file.endswith(".jsonl") and Path(file).stat().st_size for file in files):
                found.append(process)
    return found


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
    return found


def nodes_with_a_worker(cluster):
    nodes = set()
    for process in living(process_tree(cluster)):
        with suppress(psutil.Error):
            nodes |= {process.ppid()} if "ray::Worker" in process.name() else set()
    return nodes


def assert_whole(lengths):
    """The tiny model finds something in each frame, so the results show any that is lost or doubled."""
    lines = [json.loads(line) for line in Path("r.jsonl").read_text().splitlines()]
    keys = [(line["source"], line["frame"], line["track"]) for line in lines]
    assert len(set(keys)) == len(keys)
    expected = [(name, frame) for name, length in lengths.items() for frame in range(length)]
    assert list(dict.fromkeys(key[:2] for key in keys)) == expected
    for name, length in lengths.items():
        with read_video(Path("out", name)) as video:
            assert [picture.time * 10 for picture in video.pictures()] == list(range(length))
    assert not list(Path("out").rglob(".partial-*"))


@needs_ray
def test_two_nodes_and_a_worker_killed_midway(started, tiny_clip, wait_until, monkeypatch):
    lengths = {"a.mp4": 12, "b.mp4": 12, "c.mp4": 2}
    for name, length in lengths.items():
        tiny_clip(name, length)
    for name, value in (PRIVATE_RAY | {"RAY_AUTH_TOKEN": os.urandom(32).hex()}).items():
        monkeypatch.setenv(name, value)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with child_process([sys.executable, "-c", TWO_NODES], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        with started(*lengths, "--ray", address, "--workers", 2) as job:
            victim, *_ = wait_until(
                lambda: writers(process_tree(cluster)) or (job.poll() and pytest.fail(printed()))
            )
            victim.suspend()  # It stays midway, however late the other node's worker starts.
            wait_until(lambda: len(nodes_with_a_worker(cluster)) == 2)
            victim.kill()
            assert job.wait(300) == 0, printed()
        assert cluster.poll() is None
    assert "starts again" in printed()
    assert "26/26" in printed()
    assert_whole(lengths)


def test_our_own_workers_through_ctrl_c_and_kills(started, tiny_clip, wait_until, ctrl_c):
    lengths = {"a.mp4": 10, "b.mp4": 9}
    for name, length in lengths.items():
        tiny_clip(name, length)
    with started(*lengths, "--workers", 1) as job:
        wait_until(lambda: Path("out/a.mp4").exists() or (job.poll() and pytest.fail(printed())))
        tree = process_tree(job)
        os.killpg(job.pid, signal.SIGINT)
        assert job.wait(300) == 130, printed()
        wait_until(lambda: not living(tree), 60)
    assert "Traceback" not in printed()
    assert sorted(path.name for path in Path("out").iterdir()) == [".trtlab", "a.mp4"]
    assert not list(Path("out").rglob(".partial-*"))
    assert not Path("r.jsonl").exists()

    with started(*lengths) as job:
        wait_until(lambda: "on this machine" in printed() or (job.poll() and pytest.fail(printed())))
        tree = process_tree(job)
        assert not [connection for process in living(tree) for connection in process.net_connections()]
        job.kill()
        wait_until(lambda: not living(tree), 40)
    assert "1 of 2 videos were done before" in printed()

    with started(*lengths, "--workers", 2) as job:
        [victim] = wait_until(lambda: writers(process_tree(job)) or (job.poll() and pytest.fail(printed())))
        assert sum("serve(" in process.cmdline()[-1] for process in living(process_tree(job))) == 1
        victim.kill()
        assert job.wait(300) == 0, printed()
    assert "Segmenting 1 video " in printed()
    assert "starts again" in printed()
    assert_whole(lengths)


@needs_ray
def test_a_cluster_that_is_not_there(started, tiny_clip):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with started(tiny_clip("a.mp4", 1), "--ray", f"127.0.0.1:{closed.getsockname()[1]}") as job:
            assert job.wait(300) == 2
    assert "cannot be joined" in printed()
