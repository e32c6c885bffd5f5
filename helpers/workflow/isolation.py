"""A second process for native code, which can abort or hang on a model that it does not expect."""

import importlib
import math
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, ParamSpec, TextIO, TypeVar

import psutil

from helpers.base.children import child_process, describe_ending, our_import_path, process_tree, python_path
from helpers.base.files import needing_room
from helpers.base.forking import in_forks
from helpers.base.imports import lasting_imports
from helpers.base.progress import Step, report_to
from helpers.errors import InputError, LabError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_LAST_LINES = 5
_TICK_SECONDS = 0.25
_SECOND_CHANCE_SECONDS = 5
_TIMEOUT = "TRTLAB_STEP_TIMEOUT"
_LIBRARIES = "helpers.workflow.candidate"
"""A module that imports what most workers need."""


class CrashError(LabError):
    """The worker's process died."""


class HangError(CrashError):
    """The worker's process was ended, because a step ran past its time limit."""


class OutOfTimeError(Exception):
    """A deadline has passed. It is no `LabError`, so that no step takes it for a fault of the model."""


class _Reply(NamedTuple):
    failure: LabError | None
    result: Any = None


_Send = Callable[[str | Step | _Reply], None]


class _Running(NamedTuple):
    process: "subprocess.Popen[bytes]"
    log: IO[bytes]
    messages: "queue.SimpleQueue[str | Step | _Reply | Exception]"
    resources: ExitStack
    forks: bool
    """Whether the process serves each `Worker` from a fork of itself."""


_spares: list[_Running] = []


def fork_workers() -> None:
    """On Linux, start a process that loads the libraries once, and make each later worker a fork of it.

    That saves seconds a worker, for the memory of that process. After a crash, workers are new processes.
    """
    if sys.platform == "linux" and not _spares:
        _spares.append(_start(_LIBRARIES, forks=True))


@contextmanager
def head_start() -> Iterator[None]:
    """Start the process of the block's first `Worker` now, so that it loads its libraries while we do."""
    _spares.append(_start(_LIBRARIES))
    try:
        yield
    finally:
        if _spares:
            _spares.pop().resources.close()


class Worker:
    """Runs functions one at a time. After a crash, a hang or `close`, the next call starts a new process.

    Their `report_progress` lines and progress bars are written to `progress`.
    `multiprocessing` would run the caller's script again, and would lose a dying library's last words.
    """

    def __init__(self, progress: TextIO | None = None) -> None:
        self._progress, self._timeout = progress, seconds_setting(_TIMEOUT)
        self._deadline = math.inf
        self._clock, self._last_reading = 0.0, (time.monotonic(), time.process_time())
        self._hung: set[str] = set()
        self._running: _Running | None = None

    def call(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Return what the function returns there. Whatever goes wrong there is a `LabError` here."""
        self._check_time()
        running = self._running = self._running or _take_process()
        process, log = running.process, running.log
        log_start = os.fstat(log.fileno()).st_size
        try:
            _send(running, (function, args, kwargs))
            reply = self._wait(running, Step(f"in {getattr(function, '__name__', function)}"))
        except (EOFError, pickle.UnpicklingError):
            ending = describe_ending(process.wait())
            log.seek(log_start)
            last_words = log.read().decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
            self._kill()
            raise CrashError("\n".join([f"The process crashed ({ending}).", *last_words])) from None
        except BaseException:  # It is still at work, and its reply would answer the next call.
            self._kill()
            raise
        if reply.failure is not None:
            raise reply.failure
        return reply.result

    def close(self) -> None:
        try:
            if self._running and self._running.forks and _end_fork(self._running):
                _spares.append(self._running)
                self._running = None
        finally:
            self._kill()

    def _kill(self) -> None:
        running, self._running = self._running, None
        if running:
            running.resources.close()

    def clock(self) -> float:
        """Seconds, which pass at as little as a quarter of the pace while both processes wait for a CPU."""
        now = time.monotonic()
        cpu = time.process_time() + (_cpu_seconds(self._running) if self._running else 0)
        passed, worked = now - self._last_reading[0], cpu - self._last_reading[1]
        waited = min(passed, _TICK_SECONDS) / 4  # A longer wait is a pause, as after Ctrl+Z.
        self._clock, self._last_reading = self._clock + min(max(worked, waited), passed), (now, cpu)
        return self._clock

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """A call inside is ended, or not begun, once `clock` has passed the deadline."""
        self._deadline = deadline
        try:
            yield
        finally:
            self._deadline = math.inf

    def _check_time(self) -> None:
        if self.clock() > self._deadline:
            raise OutOfTimeError

    def _wait(self, running: _Running, step: Step) -> _Reply:
        start = self.clock()
        limit = max(step.seconds, self._timeout or 0)  # A short limit must not count the imports.
        while self.clock() - start < limit:
            self._check_time()
            try:
                message = running.messages.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                continue
            if isinstance(message, _Reply):
                return message
            if isinstance(message, Exception):
                raise message
            if isinstance(message, Step):
                step, start, limit = message, self.clock(), self._timeout or message.seconds
                if step.name in self._hung:  # A command runs its model many times, and would wait for each.
                    limit = min(limit, _SECOND_CHANCE_SECONDS)
            elif self._progress:
                print(message, end="", file=self._progress, flush=True)
        self._hung.add(step.name)
        raise HangError(
            f"The process hung {step.name}, and was ended after over {limit:.0f} s with no progress. "
            f"If this model needs longer, set {_TIMEOUT} to a number of seconds."
        )


def _take_process() -> _Running:
    running = _spares.pop() if _spares else _start()
    if running.forks:
        if running.process.poll() is not None:  # It was ended while idle, which is no fault of this model's.
            running.resources.close()
            return _start()
        _send(running, (Path.cwd(), os.environ | our_import_path()))
    return running


def _end_fork(running: _Running) -> bool:
    """Whether it has gone, and the next can be had."""
    _send(running, None)
    with suppress(queue.Empty):
        return isinstance(running.messages.get(timeout=_SECOND_CHANCE_SECONDS), _Reply)
    return False


def _send(running: _Running, message: object) -> None:
    assert running.process.stdin
    with suppress(OSError):  # It has died, which the wait for its reply finds out.
        pickle.dump(message, running.process.stdin)
        running.process.stdin.flush()


def _start(preloaded: str = __name__, *, forks: bool = False) -> _Running:
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({preloaded!r}, {forks})"]
    pipe, environment = subprocess.PIPE, os.environ | our_import_path()
    with ExitStack() as resources:
        log = resources.enter_context(tempfile.TemporaryFile())
        child = child_process(command, stdin=pipe, stdout=pipe, stderr=log, env=environment)
        process = resources.enter_context(child)
        running = _Running(process, log, queue.SimpleQueue(), resources.pop_all(), forks)
    assert running.process.stdout
    # With a descriptor of its own, a reader that never wakes cannot hold up `close`.
    descriptor = os.dup(running.process.stdout.fileno())
    threading.Thread(target=_read, args=[descriptor, running.messages.put], daemon=True).start()
    return running


def serve(preloaded: str, forks: bool) -> None:
    """The worker's side. Messages get a private copy of standard output, where libraries also print."""
    messages, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)
    with lasting_imports():
        importlib.import_module(preloaded)

    def send(message: str | Step | _Reply) -> None:
        with lock:  # The builder reports from threads of its own.
            pickle.dump(message, messages)
            messages.flush()

    with suppress(EOFError):  # The caller has gone.
        if forks:
            for _ in in_forks(partial(_answer_in_a_fork, send)):
                send(_Reply(None))
        else:
            _answer_calls(send)


def _answer_in_a_fork(send: _Send) -> None:
    """The caller may have changed its folder, its variables or its import path since the libraries loaded."""
    folder, environment = pickle.load(sys.stdin.buffer)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = dict.fromkeys([*python_path(), *sys.path])
    importlib.invalidate_caches()
    _answer_calls(send)


def _answer_calls(send: _Send) -> None:
    while call := pickle.load(sys.stdin.buffer):
        function, args, kwargs = call
        report_to(send)
        try:
            with needing_room(f"temporary files in {tempfile.gettempdir()}"):
                reply = _Reply(None, function(*args, **kwargs))
        except LabError as error:
            reply = _Reply(error)
        except Exception as error:  # A strange model can make a library raise anything.
            reply = _Reply(LabError(f"{type(error).__name__}: {error}"))
        send(reply)


def _read(descriptor: int, deliver: Callable[[Any], None]) -> None:
    with os.fdopen(descriptor, "rb") as pipe:
        try:
            while True:
                deliver(pickle.load(pipe))
        except Exception as error:  # Most often the end of the pipe.
            deliver(error)


def _cpu_seconds(running: _Running) -> float:
    with suppress(psutil.Error):
        members = process_tree(running.process) if running.forks else [psutil.Process(running.process.pid)]
        return sum(times.user + times.system for times in map(psutil.Process.cpu_times, members))
    return 0.0


def seconds_setting(variable: str) -> float | None:
    if not (setting := os.environ.get(variable)):
        return None
    with suppress(ValueError):
        if (seconds := float(setting)) > 0:
            return seconds
    raise InputError(f"{variable} is a number of seconds above 0, not {setting!r}.")
