"""Starting or joining Ray, and sharing its cores and GPUs among workers."""

import importlib.util
import logging
import math
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple
from unittest import mock

import psutil
import torch

from helpers.base.children import killed_with_us, our_import_path
from helpers.base.gpu import gpu_usable
from helpers.base.interrupts import held_interrupts
from helpers.base.urls import without_secrets
from helpers.errors import InputError, LabError, UnavailableError

_CORES_A_WORKER = 4  # By default, as is the next.
_WORKERS_A_GPU = 2  # Each takes about 2 GiB, and many cards have 8 or less.
_MOST_THREADS = 16
_CONNECT_SECONDS = 10
_OBJECT_STORE_BYTES = 100 * 2**20  # Only names and counts pass through Ray, which would take 30% of memory.
PRIVATE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what makes Ray listen on loopback alone on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",  # Other users of this machine can reach loopback.
    "RAY_worker_niceness": "0",  # Ray would let any other program go first.
}


class WorkerResources(NamedTuple):
    """What each of `workers` gets."""

    workers: int
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


def share_out(
    nodes: Sequence[Mapping[str, float]], workers: int | None, videos: int, use_gpus: bool
) -> WorkerResources:
    """`nodes` holds each node's resources, as Ray names them."""
    gpus = sum(node.get("GPU", 0) for node in nodes) if use_gpus else 0
    cores = [int(node.get("CPU", 0)) for node in nodes if node.get("GPU") or not gpus]
    total = max(1, sum(cores))  # A cluster that scales itself may have no workers' nodes yet.
    if workers is None:
        workers = max(1, int(gpus), min(total // _CORES_A_WORKER, int(gpus) * _WORKERS_A_GPU or total))
    workers = min(workers, videos)

    def fraction(of: float) -> float:
        return math.floor(10_000 / math.ceil(workers / of)) / 10_000  # Ray counts in such steps.

    fitting = (n for n in range(_MOST_THREADS, 0, -1) if sum(count // n for count in cores) >= workers)
    return WorkerResources(workers, next(fitting, fraction(total)), fraction(gpus) if gpus else 0)


def require_ray() -> None:
    if not importlib.util.find_spec("ray"):
        raise UnavailableError(
            f'Several videos need the extra `ray`. Run: {sys.executable} -m pip install "ray>=2.61,<3"'
        )


@contextmanager
def connected(address: str | None) -> Iterator[ModuleType]:
    """With no address, start a Ray of our own, which ends with the block or with this process."""
    if address and "://" in address:
        raise InputError(f"Give Ray's address as HOST:PORT or auto, not as {without_secrets(address)}.")
    settings = {} if address else PRIVATE_RAY | our_import_path() | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with mock.patch.dict(os.environ, settings):
        import ray

        try:
            on_sigterm, others = signal.getsignal(signal.SIGTERM), psutil.Process().children(recursive=True)
            try:
                _join(ray, address) if address else _start(ray)
            finally:
                signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts in its own.
            # One of Ray's agents would outlive a killed job by a minute.
            with killed_with_us([p for p in psutil.Process().children(recursive=True) if p not in others]):
                yield ray
        finally:
            with held_interrupts():
                ray.shutdown()


def _start(ray: ModuleType) -> None:
    try:
        # With the dashboard and usage reports both off, Ray still starts the dashboard's process, and that
        # asks three clouds' metadata services where it is running. Ray has no setting against that.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(
                "local",
                num_gpus=torch.cuda.device_count() if gpu_usable() else 0,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
    except Exception as error:  # It raises a bare one when a busy machine makes a part of it late.
        raise LabError(f"Ray did not start. Try again; what is done will be kept.\n  {error}") from error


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
