"""Keeping a number of workers busy, and replacing any that dies.

Each attempt at a video writes files of its own, and only an attempt that is heard to finish counts. So a
worker that dies, or only seems to, can neither lose a frame nor double one.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from helpers.errors import LabError
from helpers.solov2.distributed.actor import Outcome, Task, Worker
from helpers.solov2.distributed.cluster import WorkerResources

ATTEMPTS = 3
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 60
_log = logging.getLogger(__name__)


class WorkerPool:
    """`scratch` is a folder that all nodes share. `model` and `options` are as `Worker` takes them."""

    def __init__(
        self,
        ray: ModuleType,
        share: WorkerResources,
        scratch: Path,
        model: dict[str, Any],
        options: dict[str, Any],
    ) -> None:
        self._ray, self._share, self._scratch = ray, share, scratch.absolute()
        self._model, self.options = model, {"codec_threads": share.threads} | options
        as_actor = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, scheduling_strategy="SPREAD")
        self._actor = as_actor(Worker)
        self._loading: dict[Any, Any] = {}
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, Task]] = {}
        self._numbers = count()
        self._failed_starts = 0
        self.backends: set[str] = set()
        self.frames_under_way: dict[str, int] = {}
        for _ in range(share.workers):
            self._start_worker()

    def run(self, tasks: Iterable[Task], tick: Callable[[], object]) -> Iterator[tuple[Task, Outcome]]:
        """Yield each task as it ends, with the files that it wrote, which lie in `scratch`."""
        waiting, deaths, start = deque(tasks), Counter[str](), time.monotonic()
        while waiting or self._busy:
            while waiting and self._idle:
                self._assign(self._idle.pop(), waiting.popleft())
            calls = [*self._loading, *self._busy]
            self._ray.wait(calls, timeout=_POLL_SECONDS)
            for call in self._ray.wait(calls, num_returns=len(calls), timeout=0)[0]:
                if call in self._loading:
                    self._admit(call)
                    continue
                worker, task = self._busy[call]
                try:
                    news = self._ray.get(next(call))
                except self._ray.exceptions.RayError as error:
                    self._replace(worker)
                    deaths[task.name] += 1
                    news = Outcome(f"Its worker failed {ATTEMPTS} times: {_cause(error)}", [])
                    if deaths[task.name] < ATTEMPTS:
                        _log.warning("The worker on %s failed, so that video starts again.", task.name)
                        waiting.appendleft(task)
                else:
                    if isinstance(news, int):
                        self.frames_under_way[task.name] = news
                        continue
                    self._idle.append(worker)
                del self._busy[call], self.frames_under_way[task.name]
                if not (waiting and waiting[0] is task):
                    yield task, news
            if not self.backends and time.monotonic() - start > _PATIENCE_SECONDS:
                _log.warning("No worker is ready yet. They may be building an engine, or waiting for room.")
                start = float("inf")
            tick()

    def shut_down(self) -> None:
        for worker in (*self._loading.values(), *self._idle, *(worker for worker, _ in self._busy.values())):
            self._ray.kill(worker)

    def _start_worker(self) -> None:
        worker = self._actor.remote()
        call = worker.load.remote(self._model, self.options["decoder"], self._share.threads, self._scratch)
        self._loading[call] = worker

    def _replace(self, worker: Any) -> None:
        self._ray.kill(worker)  # After an error on the GPU, its process is of no more use.
        self._start_worker()

    def _admit(self, call: Any) -> None:
        worker = self._loading.pop(call)
        try:
            self.backends.add(self._ray.get(call))
        except self._ray.exceptions.RayError as error:
            self._replace(worker)
            if isinstance(cause := getattr(error, "cause", None), LabError | OSError):
                raise cause from None
            self._failed_starts += 1
            if self._failed_starts == ATTEMPTS * self._share.workers:
                raise LabError(f"The workers fail as they start: {_cause(error)}") from error
        else:
            self._idle.append(worker)

    def _assign(self, worker: Any, task: Task) -> None:
        attempt = self._scratch / str(next(self._numbers))
        task = task._replace(
            output=task.output and attempt.with_suffix(task.output.suffix),
            results=task.results and attempt.with_suffix(task.results.suffix),
        )
        self._busy[worker.segment.remote(task, self.options)] = worker, task
        self.frames_under_way[task.name] = 0


def _cause(error: Exception) -> str:
    """Ray's own message holds a traceback and a table."""
    if cause := getattr(error, "cause", None):
        return f"{type(cause).__name__}: {cause}"
    return str(error).strip().splitlines()[-1]
