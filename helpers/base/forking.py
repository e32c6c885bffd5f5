"""A fork server: a process that loads its libraries once, and does each job in a fresh copy of itself."""

import mmap
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress


def in_forks(job: Callable[[], None]) -> Iterator[None]:
    """Do the job in one fork after another, and yield as each has gone.

    If a fork ends in another way than by the job's return, this process ends in the same way.
    """
    if sys.platform != "linux":
        raise OSError("Only on Linux is it safe to fork a process that has loaded these libraries.")
    while True:
        with mmap.mmap(-1, 1) as returned:  # Shared with the fork, whose job may exit with any status.
            if not (fork := os.fork()):
                job()
                returned[0] = 1
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
            if status < 0:
                with suppress(OSError):  # SIGKILL has no handler to take away.
                    signal.signal(-status, signal.SIG_DFL)
                signal.raise_signal(-status)
            if not returned[0]:
                os._exit(status)
        yield
