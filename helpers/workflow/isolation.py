"""A second process for native code, which can abort on a model that it does not expect."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any, ParamSpec, TypeVar

from helpers.base.children import child_process, describe_ending, our_import_path
from helpers.errors import LabError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_LAST_LINES = 5


class CrashError(LabError):
    """The worker's process died."""


class Worker:
    """Runs functions one at a time. After a crash or `close`, the next call starts a new process.

    `multiprocessing` would run the caller's script again, and would lose a dying library's last words.
    """

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        self._resources = ExitStack()

    def call(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Return what the function returns there. Whatever goes wrong there is a `LabError` here."""
        process, log = self._running = self._running or self._start()
        assert process.stdin and process.stdout
        log_start = os.fstat(log.fileno()).st_size
        try:
            pickle.dump((function, args, kwargs), process.stdin)
            process.stdin.flush()
            failure, result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            ending = describe_ending(process.wait())
            log.seek(log_start)
            last_words = log.read().decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
            self.close()
            raise CrashError("\n".join([f"The process crashed ({ending}).", *last_words])) from None
        if failure is not None:
            raise failure
        return result

    def close(self) -> None:
        self._running = None
        self._resources.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - `close` closes it
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        pipe, environment = subprocess.PIPE, os.environ | our_import_path()
        child = child_process(command, stdin=pipe, stdout=pipe, stderr=log, env=environment)
        return self._resources.enter_context(child), log


def serve() -> None:
    """The worker's side. Replies get a private copy of standard output, where libraries also print."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        try:
            function, args, kwargs = pickle.load(sys.stdin.buffer)
        except EOFError:  # The caller has gone.
            return
        reply: tuple[LabError | None, Any]
        try:
            reply = None, function(*args, **kwargs)
        except LabError as error:
            reply = error, None
        except Exception as error:  # A strange model can make a library raise anything.
            reply = LabError(f"{type(error).__name__}: {error}"), None
        pickle.dump(reply, replies)
        replies.flush()
