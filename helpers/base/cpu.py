"""This machine's CPU: its name, and the cores that a job may use."""

import contextlib
import math
import os
import platform
import re
from pathlib import Path

from helpers.base.children import run_child

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # In versions 2 and 1.


def cpu_name() -> str:
    with contextlib.suppress(OSError):
        if platform.system() == "Darwin":
            return run_child(["sysctl", "-n", "machdep.cpu.brand_string"]).stdout.strip()
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()


def allowed_cores() -> int:
    """Those in this process's affinity mask."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """A container sees all of its host's cores, and may have a quota of only a few."""
    cores = allowed_cores()
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # With no quota, it is "max" or -1.
            quota, period = map(int, " ".join((_CGROUP / name).read_text() for name in names).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores
