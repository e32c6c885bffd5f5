"""Child processes. Each ends with the block that started it, or with this process, however that ends.

This file is also the watchdog's program, so it imports nothing else of ours.
"""

import contextlib
import glob
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

Command = Sequence[str | os.PathLike[str]]
PACKAGE_PARENT = Path(__file__).absolute().parents[2]
"""A checkout, or the site-packages that we are installed in."""

# Nothing of ours runs after `kill -9`, but the system closes our pipes, and a watchdog waits on one.
_WATCHDOG = "import sys; sys.stdin.read(); import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"


@contextlib.contextmanager
def child_process(
    command: Command, *, leftovers: str = "", **options: Any
) -> Iterator["subprocess.Popen[Any]"]:
    """Start a program with `Popen`'s options. Ctrl-C reaches only us, and leaving the block stops it.

    `leftovers` is a pattern for files that it leaves when it is killed. They go with it.
    """
    with (
        _detached(command, **{"stdin": subprocess.DEVNULL, **options}) as child,
        killed_with_us([psutil.Process(child.pid)] if child.poll() is None else [], leftovers),
    ):
        try:
            yield child
        finally:
            stop(child)
            _remove(leftovers)


@contextlib.contextmanager
def killed_with_us(processes: Sequence[psutil.Process], leftovers: str = "") -> Iterator[None]:
    """If this process is killed in the block, these end too."""
    marks = (f"{process.pid}:{process.create_time()!r}" for process in processes)
    watchdog = [sys.executable, "-P", "-c", _WATCHDOG, __file__, leftovers, *marks]
    with _detached(watchdog, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        yield


def run_child(command: Command, **options: Any) -> "subprocess.CompletedProcess[str]":
    """Run a program to its end, and return its exit status and what it printed."""
    pipe = subprocess.PIPE
    with child_process(command, stdout=pipe, stderr=pipe, text=True, errors="replace", **options) as child:
        printed = child.communicate()
    return subprocess.CompletedProcess(command, child.returncode, *printed)


def our_import_path(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variable with which a child Python, in any folder, imports what this one does.

    What `environment` asks for comes first. Files in the current folder may not shadow a library.
    """
    ours = [Path(entry).absolute() for entry in sys.path]
    ours = [entry for entry in ours if entry == PACKAGE_PARENT or entry != Path.cwd()]
    entries = dict.fromkeys([*python_path(environment), *map(str, ours), str(PACKAGE_PARENT)])
    return {"PYTHONPATH": os.pathsep.join(entries)}


def python_path(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The folders of PYTHONPATH, as absolute paths."""
    entries = environment.get("PYTHONPATH", "").split(os.pathsep)
    return [str(Path(entry).absolute()) for entry in entries if entry]


def trtlab_command(*arguments: object) -> str:
    """A line for the user to paste. It runs this install, whatever their PATH holds."""
    script = shutil.which("trtlab", path=sysconfig.get_path("scripts"))
    return shell_line(*([script] if script else [sys.executable, "-P", "-m", "helpers"]), *arguments)


def shell_line(*words: object) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))


def process_tree(child: "subprocess.Popen[Any]") -> list[psutil.Process]:
    """The child, while it runs, and all that it has started."""
    return _tree_of(child.pid) if child.poll() is None else []


def stop(child: "subprocess.Popen[Any]") -> None:
    _kill(process_tree(child))
    with contextlib.suppress(subprocess.TimeoutExpired):  # Stuck inside a driver, it cannot even die.
        child.wait(1)


def describe_ending(status: int) -> str:
    if status < 0:
        return f"{signal.strsignal(-status)}, signal {-status}"
    return f"exit status {status:#x}" if status > 255 else f"exit status {status}"


@contextlib.contextmanager
def _detached(command: Command, **options: Any) -> Iterator["subprocess.Popen[Any]"]:
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        stop(process)
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            with contextlib.suppress(OSError):  # Closing a pipe to a dead process can fail.
                pipe.close()


def _tree_of(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        head = psutil.Process(pid)
        return [head, *head.children(recursive=True)]
    return []


def _kill(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _remove(pattern: str) -> None:
    for file in glob.glob(pattern):  # noqa: PTH207 - Path.glob takes no absolute pattern
        Path(file).unlink(missing_ok=True)


if __name__ == "__main__":
    for pid, born in (mark.split(":") for mark in sys.argv[3:]):
        orphans = _tree_of(int(pid))
        if orphans and orphans[0].create_time() == float(born):  # The number may be another's by now.
            _kill(orphans)
    _remove(sys.argv[2])
