"""Workers that fail, and where they are put."""

import os
import sys
from collections import deque
from pathlib import Path

import pytest

from helpers.base import cpu, cuda_start
from helpers.errors import InputError, LabError
from helpers.solov2.distributed import processes
from helpers.solov2.distributed.actor import Outcome, Task
from helpers.solov2.distributed.pool import WorkerPool
from helpers.solov2.distributed.workers import Failure, WorkerResources

DONE, DIED = Outcome("done", []), Failure("a crash")


class Scripted:
    """Numbered workers that say these things, a batch at a time."""

    def __init__(self, *batches):
        self.batches, self.started, self.assigned, self.killed = deque(batches), 0, [], []
        self.kill = self.killed.append

    def start(self, *_):
        self.started += 1
        return self.started

    def assign(self, worker, *_):
        self.assigned.append(worker)

    def news(self, _):
        return self.batches.popleft()


def results_of(workers):
    pool = WorkerPool(workers, WorkerResources(1, 1, 0), Path(), {}, {"decoder": "pyav"})
    return [outcome.result for _, outcome in pool.run([Task("a", Path("a"), None, None)], lambda: None)]


def test_a_worker_that_dies_idle_or_is_heard_to_die_twice_is_replaced_once():
    workers = Scripted(
        [(1, "cpu"), (1, DIED)], [(2, "cpu")], [(2, DIED), (2, DIED)], [(3, "cpu")], [(3, 5), (3, DONE)]
    )
    assert results_of(workers) == ["done"]
    assert (workers.assigned, workers.killed, workers.started) == ([2, 3], [1, 2], 3)


def test_a_video_is_given_up_after_three_deaths():
    workers = Scripted(*([(worker, news)] for worker in (1, 2, 3) for news in ("cpu", DIED)))
    assert results_of(workers) == ["Its worker failed 3 times: a crash"]
    assert workers.assigned == [1, 2, 3]


@pytest.mark.parametrize(("keep", "killed"), [(False, [2]), (True, [])])
def test_a_worker_with_nothing_left_to_do_is_let_go_before_the_last_ends(keep, killed):
    workers = Scripted([(1, "cpu")], [(2, "cpu")], [(2, DONE)], [(1, DONE)])
    pool = WorkerPool(workers, WorkerResources(2, 1, 0), Path(), {}, {"decoder": "pyav"})
    tasks = [Task(name, Path(name), None, None) for name in "ab"]
    assert [task.name for task, _ in pool.run(tasks, lambda: None, keep_workers=keep)] == ["b", "a"]
    assert workers.killed == killed


def test_a_refusal_ends_the_job_at_once():
    with pytest.raises(InputError, match="bad weights"):
        results_of(Scripted([(1, Failure.of(InputError("bad weights")))]))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_each_worker_gets_the_least_used_gpu_and_its_last_words_are_told(tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text('#!/bin/sh\necho "on $CUDA_VISIBLE_DEVICES" >&2; exit 3')
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(cuda_start, "_torch_has_cuda", lambda: True)
    monkeypatch.setattr(cuda_start, "_count_gpus", lambda: 8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 2,-1,7")
    with processes.local_workers(use_gpus=True) as workers:
        share = WorkerResources(3, 1, 0.5)
        started = [workers.start(share) for _ in range(3)]
        workers.kill(started.pop(1))
        started.append(workers.start(share))
        heard = {}
        while len(heard) < 3:
            heard |= dict(workers.news(60))
        causes = [heard[worker].cause for worker in started]
        assert causes == [f"The process ended (exit status 3). on {gpu}" for gpu in "552"]
    with (
        processes.local_workers(use_gpus=True) as workers,
        pytest.raises(LabError, match="fail as they start"),
    ):
        results_of(workers)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_container_has_only_the_cores_of_its_quota(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cpu, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cpu.usable_cores() == cores
