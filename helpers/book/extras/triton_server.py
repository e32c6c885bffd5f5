"""Lesson 18's server: the `tritonserver` program from NVIDIA's wheel, which only this machine can reach."""

import contextlib
import os
import site
import socket
import subprocess
import sys
import sysconfig
import time
import venv
import weakref
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from helpers.base.children import child_process, describe_ending, our_import_path, process_tree, python_path
from helpers.base.files import StrPath
from helpers.book.extras import packages
from helpers.doctor import install_advice
from helpers.errors import LabError

_EXTRA = "triton-server"
_HOST = "127.0.0.1"
_PYTHON = sysconfig.get_python_version()
_START_SECONDS = 300
_STOP_SECONDS = 5


class TritonServer:
    """Serves the repository `folder/models`, and logs to `folder/triton.log`.

    It ends with `stop()`, with this object or with this process. Its Python models import what we can.
    """

    host = _HOST

    def __init__(self, folder: StrPath) -> None:
        self._folder = Path(folder).resolve()
        self.log = self._folder / "triton.log"
        self.http_port = self.metrics_port = 0
        self._running = contextlib.ExitStack()
        self._child: subprocess.Popen[bytes] | None = None
        self._loaded: dict[Path, tuple[int, int]] = {}
        weakref.finalize(self, self._running.close)

    def start(self) -> None:
        """Return once every model is ready. A running server is restarted if its repository has changed."""
        files = self._repository_files()
        if self._child and self._child.poll() is None and files == self._loaded:
            return
        self.stop()
        self._loaded = files
        if not can_serve():
            raise LabError(f"Missing here: {advice()}")
        try:
            self._wait_until_ready(self._launch())
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """End the server and its models' processes."""
        started, deadline = self.processes(), time.monotonic() + _STOP_SECONDS
        self._running.close()
        while any(map(_is_alive, started)) and time.monotonic() < deadline:
            time.sleep(0.01)

    def processes(self) -> list[psutil.Process]:
        """The server, then one process for each Python model. Empty unless it is running."""
        return process_tree(self._child) if self._child else []

    def _repository_files(self) -> dict[Path, tuple[int, int]]:
        """Each config and each version's files. Triton reads them once, as it starts."""
        files = [*self._folder.glob("models/*/config.pbtxt"), *self._folder.glob("models/*/[0-9]*/*.*")]
        return {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in files}

    def _launch(self) -> "subprocess.Popen[bytes]":
        self.http_port, self.metrics_port = _free_ports()
        memory = f"trtlab_triton_{os.urandom(8).hex()}_"
        _link_python_backend(self._folder / "backends" / "python")
        variables = _share_our_packages(self._folder / "backends" / "environment")
        command = [
            str(_distribution() / "bin" / "tritonserver"),
            # Relative paths, since Triton hands them to a shell without quotes.
            "--model-repository=models",
            "--backend-directory=backends",
            f"--backend-config=python,shm-region-prefix-name={memory}",
            "--disable-auto-complete-config",
            f"--http-address={_HOST}",
            f"--http-port={self.http_port}",
            f"--metrics-address={_HOST}",
            f"--metrics-port={self.metrics_port}",
            "--allow-grpc=false",
            "--allow-gpu-metrics=false",
        ]
        with self.log.open("wb") as log:
            options = {"cwd": self._folder, "env": variables, "stdout": log, "stderr": log}
            launch = child_process(command, leftovers=f"/dev/shm/{memory}*", **options)
            self._child = self._running.enter_context(launch)
        return self._child

    def _wait_until_ready(self, child: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not _is_ready(self.http_port):
            if child.poll() is not None:
                raise self._failure(f"ended ({describe_ending(child.returncode)})")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {_START_SECONDS} s")
            time.sleep(0.02)

    def _failure(self, what: str) -> LabError:
        lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines()
        errors = [line for line in lines if line.startswith("E") and "CudaDriver" not in line]
        return LabError("\n".join([f"Triton {what}. From {self.log}:", *(errors or lines)[-5:]]))


def can_serve() -> bool:
    return packages.is_installed(_EXTRA) and _libpython().exists()


def advice() -> str:
    """Words to follow "Missing here:"."""
    if not packages.is_installed(_EXTRA):
        return packages.advice_for(_EXTRA)
    return install_advice.for_libpython(_libpython().name, _PYTHON)


def _libpython() -> Path:
    folders = [Path(sys.base_prefix, "lib"), Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "")]
    name = f"libpython{_PYTHON}.so.1.0"
    return next((folder / name for folder in folders if (folder / name).exists()), Path(name))


def _distribution() -> Path:
    environment = packages.extra_python(_EXTRA).parents[1]
    return environment / f"lib/python{_PYTHON}/site-packages/pytriton/tritonserver"


def _link_python_backend(folder: Path) -> None:
    """The wheel has a stub for each release of Python, and Triton looks for one beside the backend."""
    stub = _distribution() / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
    folder.mkdir(parents=True, exist_ok=True)
    for file in (*(_distribution() / "backends" / "python").glob("*.*"), stub):
        (folder / file.name).unlink(missing_ok=True)
        (folder / file.name).symlink_to(file)


def _share_our_packages(environment: Path) -> dict[str, str]:
    """The server's variables. The stub's Python ignores PYTHONPATH, and follows `python3` on the PATH."""
    venv.create(environment, clear=True, symlinks=True)
    paths = [*map(os.fsencode, python_path(our_import_path())), os.fsencode(Path.cwd())]
    sites = list(map(os.fsencode, site.getsitepackages()))
    (environment / f"lib/python{_PYTHON}/site-packages/ours.pth").write_text(
        f"import os, sys; sys.path += map(os.fsdecode, {paths})\n"
        f"import os, site; list(map(site.addsitedir, map(os.fsdecode, {sites})))\n"
    )
    first = {"PATH": environment / "bin", "LD_LIBRARY_PATH": _libpython().parent}
    joined = {name: os.pathsep.join(filter(None, (str(first[name]), os.getenv(name)))) for name in first}
    return {**os.environ, **joined}


def _free_ports() -> tuple[int, int]:
    with socket.create_server((_HOST, 0)) as one, socket.create_server((_HOST, 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def _is_alive(process: psutil.Process) -> bool:
    """`psutil.wait_procs` would wait for a zombie too, and a container may be slow to remove one."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_ready(port: int) -> bool:
    with contextlib.closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/v2/health/ready")
            return connection.getresponse().status == HTTPStatus.OK
        except (OSError, HTTPException):
            return False
