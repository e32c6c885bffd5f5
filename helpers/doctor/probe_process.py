"""Probes run in child processes, so that a crash or a hang costs one check and not the caller.

A child announces each check before it starts and again when it ends, among whatever its libraries
print. The check that was announced and never ended is the one that crashed or hung.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import IO, Any, Literal

import psutil

from helpers.base.children import child_process, describe_ending, our_import_path, process_tree, stop
from helpers.base.text import plain_text
from helpers.doctor.libraries import loaded_libraries
from helpers.doctor.machine import Check, DriverError
from helpers.errors import InputError, LabError, UnavailableError

Ending = int | Literal["hung", "cut short"]

_WATCH_SECONDS = 2
_MARK = "\n@trtlab-probe "
_LOG_CHARACTERS = 1500
_START = """\
import gc, importlib, os, sys
gc.disable()  # A probe is little more than its imports, which leave no garbage.
importlib.import_module("helpers.doctor.probes." + sys.argv[1]).probe()
os._exit(0)
"""


@dataclass
class Outcome:
    checks: dict[str, Check] = field(default_factory=dict)
    loaded: set[str] = field(default_factory=set)
    """The paths of NVIDIA's libraries that ended up in the process."""


@contextlib.contextmanager
def check(name: str, *, required: bool = False) -> Iterator[dict[str, Any]]:
    """In the child: a block that fills in the check's facts, or raises and so fails it.

    If a `required` check fails, the probe ends there.
    """
    _announce(check=name)
    result = Check("works")
    try:
        yield result.facts
    except Exception as error:  # Whatever a broken library raises is the result.
        result = _failure(error)
    _announce(check=name, result=asdict(result), loaded=loaded_libraries())
    if required and result.status == "failed":
        os._exit(0)


def _failure(error: BaseException) -> Check:
    if isinstance(error, UnavailableError) and error.__cause__:  # Our own message only points to the doctor.
        error = error.__cause__
    return Check(
        "failed",
        error=plain_text(str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"),
        driver_status=error.status if isinstance(error, DriverError) else None,
        missing_module=error.name if isinstance(error, ModuleNotFoundError) else None,
        bad_input=isinstance(error, InputError),
    )


def _announce(**event: Any) -> None:
    sys.stderr.flush()
    print(_MARK + json.dumps(event), flush=True)


def run_probes(
    probes: Sequence[str], environment: Mapping[str, str], timeout: float, overtime: float = 0
) -> dict[str, Outcome]:
    """Run modules of `helpers.doctor.probes` side by side, for `timeout` seconds in all.

    While one of them is still getting work done, they get up to `overtime` seconds more.
    """
    deadline = time.monotonic() + timeout
    command = [sys.executable, "-P", "-X", "faulthandler", "-c", _START]
    environment = {**environment, **our_import_path(environment), "PYTHONIOENCODING": "utf-8"}
    with contextlib.ExitStack() as stack:
        processes, outputs = {}, {}
        for probe in probes:
            # A file, unlike a pipe, never fills up and is not held open by a grandchild.
            output = outputs[probe] = stack.enter_context(tempfile.TemporaryFile())
            child = child_process([*command, probe], env=environment, stdout=output, stderr=output)
            processes[probe] = stack.enter_context(child)
        endings = _wait_for(processes, deadline, deadline + overtime)
        return {probe: _read(probe, outputs[probe], endings[probe]) for probe in probes}


def _wait_for(
    processes: Mapping[str, subprocess.Popen[bytes]], deadline: float, latest: float
) -> dict[str, Ending]:
    def wait_until(moment: float) -> None:
        for process in processes.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(moment - time.monotonic(), 0))

    # On a crowded machine a healthy probe is late too. Unlike a hung one, it is still getting work done.
    wait_until(deadline - _WATCH_SECONDS)
    while True:
        before = {probe: _work_done(process) for probe, process in processes.items()}
        wait_until(deadline)
        endings: dict[str, Ending] = {}
        for probe, process in processes.items():
            late: Ending = "cut short" if _work_done(process) != before[probe] else "hung"
            endings[probe] = late if process.poll() is None else process.returncode
        deadline = time.monotonic() + _WATCH_SECONDS
        if deadline > latest or "cut short" not in endings.values():
            break
    for process in processes.values():
        stop(process)
    return endings


def _work_done(process: subprocess.Popen[bytes]) -> float:
    seconds = 0.0
    for member in process_tree(process):
        with contextlib.suppress(psutil.Error):
            seconds += sum(member.cpu_times())
    return seconds


def _read(probe: str, output: IO[bytes], ending: Ending) -> Outcome:
    output.seek(0)
    log, *parts = output.read().decode(errors="replace").split(_MARK)

    outcome = Outcome()
    unfinished: str | None = probe
    for part in parts:
        line, _, printed = part.partition("\n")
        try:
            event, _ = json.JSONDecoder().raw_decode(line)
        except json.JSONDecodeError:  # The child was stopped in the middle of the line.
            continue
        unfinished = event["check"]
        if "result" in event:
            result, unfinished = Check(**event["result"]), None
            outcome.checks[event["check"]] = replace(result, log=_tail(log) if result.error else "")
            outcome.loaded.update(event["loaded"])
        log = printed

    if not isinstance(ending, int):
        outcome.checks[unfinished or f"{probe}-probe"] = Check(ending, log=_tail(log))
    elif unfinished or ending:
        crash = Check("crashed", error=describe_ending(ending), log=_tail(log))
        outcome.checks[unfinished or f"{probe}-probe"] = crash
    return outcome


def _tail(log: str) -> str:
    # Whole lines only: half a path could hide a user's name from the redaction.
    text = plain_text(log.partition("\nExtension modules:")[0])
    return text[text.rfind("\n", 0, max(len(text) - _LOG_CHARACTERS, 0)) + 1 :]
