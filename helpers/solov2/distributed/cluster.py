"""Workers on a Ray cluster."""

import importlib.util
import logging
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from helpers.base.interrupts import held_interrupts
from helpers.base.urls import without_secrets
from helpers.errors import InputError, UnavailableError
from helpers.solov2.distributed.actor import Task, Worker
from helpers.solov2.distributed.workers import Failure, WorkerResources

_CONNECT_SECONDS = 10


def require_ray() -> None:
    if not importlib.util.find_spec("ray"):
        raise UnavailableError(
            f'--ray needs the extra `ray`. Run: {sys.executable} -m pip install "ray>=2.61,<3"'
        )


class Actors:
    """`Workers` on a Ray cluster."""

    def __init__(self, ray: ModuleType) -> None:
        self._ray = ray
        self._calls: dict[Any, Any] = {}
        """Each worker's load or video that is under way."""

    def resources(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]

    def start(self, share: WorkerResources, *for_load: Any) -> Any:
        as_actor = self._ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, scheduling_strategy="SPREAD")
        worker = as_actor(Worker).remote()
        self._calls[worker] = worker.load.remote(*for_load)
        return worker

    def assign(self, worker: Any, task: Task, options: dict[str, Any]) -> None:
        self._calls[worker] = worker.segment.remote(task, options)

    def news(self, seconds: float) -> list[tuple[Any, Any]]:
        workers = {call: worker for worker, call in self._calls.items()}
        self._ray.wait(list(workers), timeout=seconds)
        ready, _ = self._ray.wait(list(workers), num_returns=len(workers), timeout=0)
        heard = [(workers[call], self._read(call)) for call in ready]
        for worker, news in heard:
            if not isinstance(news, int):
                del self._calls[worker]
        return heard

    def kill(self, worker: Any) -> None:
        self._calls.pop(worker, None)
        self._ray.kill(worker)

    def _read(self, call: Any) -> Any:
        try:
            return self._ray.get(call if isinstance(call, self._ray.ObjectRef) else next(call))
        except self._ray.exceptions.RayError as error:
            if cause := getattr(error, "cause", None):
                return Failure.of(cause)
            return Failure(str(error).strip().splitlines()[-1])  # The rest is a traceback and a table.


@contextmanager
def ray_workers(address: str) -> Iterator[Actors]:
    if "://" in address:
        raise InputError(f"Give Ray's address as HOST:PORT or auto, not as {without_secrets(address)}.")
    import ray

    try:
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            _join(ray, address)
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts in its own.
        yield Actors(ray)
    finally:
        with held_interrupts():
            ray.shutdown()


def _join(ray: ModuleType, address: str) -> None:
    try:
        if address != "auto":  # Ray itself would go on trying for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ValueError, OverflowError) as error:
        raise InputError(f"Give Ray's address as HOST:PORT or auto, not as {address}.") from error
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"The Ray cluster at {address} cannot be joined: {error}") from error
