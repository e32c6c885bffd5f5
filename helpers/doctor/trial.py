"""Have the TensorRT that TRTLAB_TENSORRT names build and run a tiny engine, in a child process.

lab.py runs this once after it installs full TensorRT. It prints why the trial failed, and exits 1.
"""

import os
import sys
from collections.abc import Mapping

from helpers.doctor.examination import observe
from helpers.doctor.rules.failures import step_of

_SECONDS = 600


def why_tensorrt_fails(environment: Mapping[str, str], timeout: float = _SECONDS) -> str | None:
    machine = observe(("engine",), environment, timeout)
    for name, check in machine.checks.items():
        if check.status in ("hung", "cut short"):
            return f"{step_of(name).title} had not ended after {timeout:g} seconds."
        if check.status != "works":
            last_words = check.log.partition("Fatal Python error")[0].strip().splitlines()[-1:]
            return "\n".join([f"{step_of(name).title} {check.status}: {check.error}", *last_words])
    if machine.works("tensorrt-run"):
        return None
    return f"Running an engine needs an NVIDIA GPU, and {machine.fact('tensorrt', 'no_gpu')}."


if __name__ == "__main__":
    if reason := why_tensorrt_fails(os.environ):
        sys.stdout.buffer.write(reason.encode())
        sys.exit(1)
