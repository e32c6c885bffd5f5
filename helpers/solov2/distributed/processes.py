"""Workers on this machine, each a child process.

This module loads no library, so the command can start its workers before its own imports.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import IO, Any, NamedTuple

from helpers.base.children import child_process, describe_ending, our_import_path
from helpers.base.cpu import usable_cores
from helpers.base.cuda_start import starting_cuda, visible_gpus
from helpers.base.gpu import gpu_usable
from helpers.base.imports import lasting_imports
from helpers.base.interrupts import held_interrupts
from helpers.solov2.distributed.workers import Failure, WorkerResources, share_out


class _Child(NamedTuple):
    process: "subprocess.Popen[bytes]"
    log: IO[bytes]
    gpu: str | None


class Processes:
    """`Workers`, spread over the GPUs."""

    def __init__(self, use_gpus: bool) -> None:
        self._stack = ExitStack()
        self.gpus = visible_gpus() if use_gpus else []
        self._living: list[_Child] = []
        self._spares: list[_Child] = []
        self._news: queue.SimpleQueue[tuple[_Child, Any]] = queue.SimpleQueue()

    def start_spares(self, count: int) -> None:
        self._spares += [self._spawn() for _ in range(count)]

    def resources(self) -> list[dict[str, float]]:
        return [{"CPU": usable_cores(), "GPU": max(1, len(self.gpus)) if gpu_usable() else 0}]

    def start(self, share: WorkerResources, *for_load: Any) -> _Child:
        while self._spares and len(self._living) > share.workers:
            self.kill(self._spares.pop())
        child = self._spares.pop(0) if self._spares else self._spawn()
        threading.Thread(target=self._listen, args=[child, _output_of(child)], daemon=True).start()
        _send(child, for_load)
        return child

    def assign(self, worker: _Child, task: Any, options: dict[str, Any]) -> None:
        _send(worker, (task, options))

    def news(self, seconds: float) -> list[tuple[_Child, Any]]:
        try:
            heard = [self._news.get(timeout=seconds)]
        except queue.Empty:
            return []
        heard += [self._news.get() for _ in range(self._news.qsize())]
        return [(child, _death_of(child) if n is None else n) for child, n in heard if child in self._living]

    def kill(self, worker: _Child) -> None:
        self._living.remove(worker)
        worker.process.kill()

    def close(self) -> None:
        while self._living:  # All before any is waited for, so that they free their memory side by side.
            self.kill(self._living[0])
        self._stack.close()

    def _spawn(self) -> _Child:
        taken = Counter(child.gpu for child in self._living)
        gpu = min(self.gpus, key=taken.__getitem__, default=None)
        # NumPy would start a thread on every core, in each worker.
        environment = {"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ) | our_import_path()
        if gpu and len(self.gpus) > 1:
            environment["CUDA_VISIBLE_DEVICES"] = gpu
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({bool(gpu)})"]
        log, pipe = self._stack.enter_context(tempfile.TemporaryFile()), subprocess.PIPE  # noqa: SIM115
        started = child_process(command, stdin=pipe, stdout=pipe, stderr=log, env=environment)
        self._living.append(child := _Child(self._stack.enter_context(started), log, gpu))
        return child

    def _listen(self, child: _Child, output: IO[bytes]) -> None:
        with output, suppress(Exception):  # Most often the end of the pipe.
            while True:
                self._news.put((child, pickle.load(output)))
        self._news.put((child, None))


_ahead: list[Processes] = []


@contextmanager
def head_start(workers: int | None, videos: int, use_gpus: bool) -> Iterator[None]:
    """Start the workers of the block's job now, so that they load their libraries while we do."""
    with local_workers(use_gpus) as processes:
        guess = share_out([{"CPU": usable_cores(), "GPU": len(processes.gpus)}], workers, videos, use_gpus)
        processes.start_spares(min(guess.workers, usable_cores()))
        _ahead.append(processes)
        try:
            yield
        finally:
            _ahead.clear()


@contextmanager
def local_workers(use_gpus: bool) -> Iterator[Processes]:
    processes = _ahead.pop() if _ahead else Processes(use_gpus)
    try:
        yield processes
    finally:
        with held_interrupts():
            processes.close()


def serve(on_gpu: bool) -> None:
    """The worker's side. Its news gets a private copy of standard output, where libraries also print."""
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with lasting_imports(), starting_cuda() if on_gpu else nullcontext():
        from helpers.solov2.distributed.actor import Worker

    def say(news: object) -> None:
        output.write(pickle.dumps(news))
        output.flush()

    try:
        say((worker := Worker()).load(*pickle.load(sys.stdin.buffer)))
        while True:
            for news in worker.segment(*pickle.load(sys.stdin.buffer)):
                say(news)
    except Exception as error:
        say(Failure.of(error))


def _output_of(child: _Child) -> IO[bytes]:
    """With a descriptor of its own, a reader that never wakes cannot hold up the closing."""
    assert child.process.stdout
    return os.fdopen(os.dup(child.process.stdout.fileno()), "rb")


def _send(child: _Child, message: object) -> None:
    assert child.process.stdin
    with suppress(OSError):  # It has died, which its listener reports.
        pickle.dump(message, child.process.stdin)
        child.process.stdin.flush()


def _death_of(child: _Child) -> Failure:
    try:
        ending = describe_ending(child.process.wait(1))
    except subprocess.TimeoutExpired:
        ending = "it stopped answering"
    child.log.seek(0)
    last_words = child.log.read().decode(errors="replace").strip().splitlines()[-1:]
    return Failure(" ".join([f"The process ended ({ending}).", *last_words]))
