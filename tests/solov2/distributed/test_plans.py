"""Naming a job's videos, and sharing out a cluster."""

from pathlib import Path

import pytest

from helpers.solov2.distributed.naming import name_videos, output_name
from helpers.solov2.distributed.workers import share_out


def test_namesakes_keep_their_folders_and_a_repeat_counts_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = ["in/b.mp4", "a.mp4", "door/1/a.mp4", "yard/1/a.mp4", "./a.mp4", tmp_path / "in/../in/b.mp4"]
    assert name_videos(map(Path, paths)) == {
        "b.mp4": Path("in/b.mp4"),
        "a.mp4": Path("a.mp4"),
        "door/1/a.mp4": Path("door/1/a.mp4"),
        "yard/1/a.mp4": Path("yard/1/a.mp4"),
    }


def test_a_format_that_is_not_written_becomes_mp4():
    assert list(map(output_name, ["a.MOV", "a.flv", "a.wmv"])) == ["a.MOV", "a.flv.mp4", "a.wmv.mp4"]


GPU_NODE = {"CPU": 16.0, "GPU": 1.0}


@pytest.mark.parametrize(
    ("nodes", "workers", "videos", "share"),
    [
        ([{"CPU": 2}], None, 5, (1, 2, 0)),
        ([{"CPU": 2}], 3, 5, (3, 0.5, 0)),
        ([{"CPU": 16}], 8, 2, (2, 8, 0)),
        ([{"CPU": 3}] * 2, 3, 5, (3, 1, 0)),  # Two cores each would leave the third without a place.
        ([GPU_NODE], 8, 8, (8, 2, 0.125)),
        ([GPU_NODE], 3, 8, (3, 5, 0.3333)),
        ([GPU_NODE] * 2, 3, 8, (3, 8, 0.5)),
        ([{"CPU": 64}, GPU_NODE], None, 100, (2, 8, 0.5)),
        ([{"CPU": 2, "GPU": 2}], None, 100, (2, 1, 1)),
    ],
)
def test_every_worker_has_a_place(nodes, workers, videos, share):
    assert share_out(nodes, workers, videos, use_gpus=True) == share


def test_a_cpu_backend_takes_no_gpu():
    assert share_out([GPU_NODE, {"CPU": 16}], None, 100, use_gpus=False) == (8, 4, 0)
