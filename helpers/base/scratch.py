"""The hidden folders in which outputs are written, and removing those of jobs that were killed.

Each holds a marker that its job keeps locked. The system drops the lock however the job ends.
"""

import os
import platform
import re
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from helpers.base.interrupts import held_interrupts

if sys.platform != "win32":
    import fcntl

_NAME = re.compile(r"\.partial-[a-z0-9_]{8}")
_HOST = f"{platform.node()}\n".encode()
_QUIET_SECONDS = 24 * 3600
_FILES_A_SWEEP = 100
_sweeps_to_skip: Counter[Path] = Counter()


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    _sweep(parent)
    # On Windows, a file from one of `tempfile`'s folders stays closed to all but its owner once moved out.
    folder = parent / f".partial-{os.urandom(4).hex()}"
    try:
        folder.mkdir()
        with _marker(folder).open("wb", buffering=0) as marker:
            with suppress(OSError):  # Some disks have no locks. The folder is then judged by its age.
                if sys.platform != "win32":
                    fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
                marker.write(_HOST)
            yield folder
    finally:
        with held_interrupts():
            shutil.rmtree(folder, ignore_errors=True)


def _marker(folder: Path) -> Path:
    return folder / folder.name


def _sweep(parent: Path) -> None:
    # Listing a large folder for each picture that is written into it would take quadratic time.
    if _sweeps_to_skip[parent]:
        _sweeps_to_skip[parent] -= 1
        return
    with suppress(OSError):
        names = os.listdir(parent)  # noqa: PTH208 - a Path for each name is slow
        _sweeps_to_skip[parent] = len(names) // _FILES_A_SWEEP
        for name in filter(_NAME.fullmatch, names):
            with suppress(OSError):
                _remove_if_abandoned(parent / name)


def _remove_if_abandoned(folder: Path) -> None:
    """Raises an OSError if its job is alive."""
    marker, contents = _marker(folder), list(folder.iterdir())
    is_quiet = all(time.time() - path.stat().st_mtime > _QUIET_SECONDS for path in (folder, *contents))
    if marker not in contents:
        # Release 0.1 left one file and no marker.
        if is_quiet and len(contents) <= 1 and all(path.is_file() for path in contents):
            shutil.rmtree(folder)
    # A shared disk may not show another machine's locks.
    elif is_quiet or marker.read_bytes() == _HOST:
        if sys.platform == "win32":
            marker.unlink()  # Windows refuses while the file is open.
        else:
            with marker.open("r+b") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)
