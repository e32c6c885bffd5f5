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
from typing import Any

from helpers.errors import LabError
from helpers.solov2.distributed.actor import Outcome, Task
from helpers.solov2.distributed.workers import Failure, WorkerResources, Workers

ATTEMPTS = 3
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 60
_log = logging.getLogger(__name__)


class WorkerPool:
    """`scratch` is a folder that all nodes share. `model` and `options` are as `Worker` takes them."""

    def __init__(
        self,
        workers: Workers,
        share: WorkerResources,
        scratch: Path,
        model: dict[str, Any],
        options: dict[str, Any],
    ) -> None:
        self._workers, self._share, self._scratch = workers, share, scratch.absolute()
        self._model, self.options = model, {"codec_threads": share.threads} | options
        self._loading: list[Any] = []
        self._idle: list[Any] = []
        self._busy: dict[Any, Task] = {}
        self._numbers = count()
        self._failed_starts = 0
        self.backends: set[str] = set()
        self.frames_under_way: dict[str, int] = {}
        for _ in range(share.workers):
            self._start_worker()

    def run(
        self, tasks: Iterable[Task], tick: Callable[[], object], *, keep_workers: bool = False
    ) -> Iterator[tuple[Task, Outcome]]:
        """Yield each task as it ends, with the files that it wrote, which lie in `scratch`.

        Unless they are kept for another run, workers with nothing left to do free their memory at once.
        """
        waiting, deaths, start = deque(tasks), Counter[str](), time.monotonic()
        while waiting or self._busy:
            while waiting and self._idle:
                self._assign(self._idle.pop(), waiting.popleft())
            while self._idle and not keep_workers:
                self._workers.kill(self._idle.pop())
            for worker, news in self._workers.news(_POLL_SECONDS):
                if not (task := self._busy.get(worker)):
                    self._hear_without_task(worker, news)
                elif isinstance(news, int):
                    self.frames_under_way[task.name] = news
                elif isinstance(news, Outcome):
                    del self._busy[worker], self.frames_under_way[task.name]
                    self._idle.append(worker)
                    yield task, news
                elif isinstance(news, Failure):
                    del self._busy[worker], self.frames_under_way[task.name]
                    self._replace(worker)
                    deaths[task.name] += 1
                    if deaths[task.name] == ATTEMPTS:
                        yield task, Outcome(f"Its worker failed {ATTEMPTS} times: {news.cause}", [])
                    else:
                        _log.warning("The worker on %s failed, so that video starts again.", task.name)
                        waiting.appendleft(task)
            if not self.backends and time.monotonic() - start > _PATIENCE_SECONDS:
                _log.warning("No worker is ready yet. They may be building an engine, or waiting for room.")
                start = float("inf")
            tick()

    def shut_down(self) -> None:
        for worker in (*self._loading, *self._idle, *self._busy):
            self._workers.kill(worker)

    def _start_worker(self) -> None:
        for_load = self._model, self.options["decoder"], self._share.threads, self._scratch
        self._loading.append(self._workers.start(self._share, *for_load))

    def _replace(self, worker: Any) -> None:
        self._workers.kill(worker)  # After an error on the GPU, its process is of no more use.
        self._start_worker()

    def _hear_without_task(self, worker: Any, news: object) -> None:
        if worker in self._idle:  # It has died.
            self._idle.remove(worker)
            self._replace(worker)
        elif worker in self._loading:
            self._loading.remove(worker)
            self._admit(worker, news)

    def _admit(self, worker: Any, news: object) -> None:
        if not isinstance(news, Failure):
            self.backends.add(str(news))
            self._idle.append(worker)
            return
        self._workers.kill(worker)
        self._failed_starts += 1
        if news.refusal:
            raise news.refusal
        if self._failed_starts == ATTEMPTS * self._share.workers:
            raise LabError(f"The workers fail as they start: {news.cause}")
        self._start_worker()

    def _assign(self, worker: Any, task: Task) -> None:
        attempt = self._scratch / str(next(self._numbers))
        task = task._replace(
            output=task.output and attempt.with_suffix(task.output.suffix),
            results=task.results and attempt.with_suffix(task.results.suffix),
        )
        self._workers.assign(worker, task, self.options)
        self._busy[worker], self.frames_under_way[task.name] = task, 0
