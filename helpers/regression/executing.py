"""Running one job in a process of its own, which can be stopped whatever the notebook does."""

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import cast

import nbformat

from helpers.base.children import Command, child_process, our_import_path, python_path
from helpers.base.files import NO_ROOM, needing_room, write_file
from helpers.base.scratch import scratch_folder
from helpers.base.text import plain_text
from helpers.book.records.grades import ATTEMPTED, Effort, efforts_of
from helpers.book.records.journal import RUN_JOURNAL, Graded, progress_folder, read_events
from helpers.book.records.measurement import Measured
from helpers.regression.cell_outputs import cuts_in, exercises_of, explain_ending, steps_of
from helpers.regression.notebooks import read_executed
from helpers.regression.output_limits import LONGEST_DETAILS, LONGEST_SUMMARY, MOST_PRINTED, shorten
from helpers.regression.planning import Job
from helpers.regression.run_record import WRONG_ANSWER, NotebookResult, Status

_GRACE_SECONDS = 30
"""The child keeps the time limit itself, to save what the late cell printed. This is for when it cannot."""
_LOG_CHARACTERS = 2000
_START = """\
from helpers.base.imports import lasting_imports, skip_url_grammar
skip_url_grammar()
with lasting_imports():
    from helpers.regression.papermill_process import main
main()
"""


def execute(job: Job, timeout: float, cancelled: threading.Event) -> NotebookResult:
    """Run the job and write its executed notebook, however it ends."""
    start = time.monotonic()
    # An earlier run's notebook must not pass for this one's, even after `kill -9`.
    write_file(job.output, unexecuted := nbformat.v4.writes(job.notebook).encode())
    with needing_room(job.output), scratch_folder(job.output.parent.resolve()) as scratch:
        (scratch / "notebook.ipynb").write_bytes(unexecuted)
        status = _run_papermill(job, scratch, timeout, cancelled)
        write_file(job.output, (scratch / "notebook.ipynb").read_bytes())
        log = plain_text((scratch / "log").read_text(errors="replace"))[-_LOG_CHARACTERS:]
        measured = [event.measurement for event in read_events(scratch, Measured)]
        graded = {event.name: event for event in read_events(scratch, Graded)}
    grades = {name: event.status for name, event in graded.items()}
    notebook = read_executed(job.output)
    summary, details = explain_ending(status, notebook, timeout, log)
    if status == "passed" and (wrong := [name for name, grade in grades.items() if grade == "not yet"]):
        status, summary = "failed", f"{WRONG_ANSWER}{'s' if len(wrong) > 1 else ''}: {', '.join(wrong)}."
    return NotebookResult(
        name=job.name,
        status=status,
        seconds=round(time.monotonic() - start, 2),
        parameters=job.parameters,
        error=shorten(summary, LONGEST_SUMMARY),
        details=shorten(details, LONGEST_DETAILS),
        steps=steps_of(notebook),
        is_copy=job.is_copy,
        exercises=exercises_of(notebook, job.lesson, grades),
        efforts=_efforts(job, graded),
        measurements=measured,
        cuts=cuts_in(notebook),
    )


def _efforts(job: Job, graded: dict[str, Graded]) -> dict[str, Effort]:
    """The learner's saved tries at this notebook's answers, then this run's own."""
    attempted = [event for event in graded.values() if event.status in ATTEMPTED]
    saved = read_events(progress_folder(), Graded) if attempted else []
    efforts = efforts_of(event for event in saved if event.folder in (None, str(job.folder)))
    for event in attempted:
        effort = efforts.get(event.name) or efforts_of([event])[event.name]
        efforts[event.name] = effort.model_copy(update={"hint": event.hint or effort.hint})
    return {event.name: efforts[event.name] for event in attempted}


def _run_papermill(job: Job, scratch: Path, timeout: float, cancelled: threading.Event) -> Status:
    deadline = time.monotonic() + timeout + _GRACE_SECONDS
    job.folder.mkdir(parents=True, exist_ok=True)
    settings = {"parameters": job.parameters, "timeout": timeout, "python_path": python_path()}
    (scratch / "job.json").write_text(json.dumps(settings))
    command: Command = [sys.executable, "-P", "-c", _START, scratch]
    environment = {**os.environ, **our_import_path(), RUN_JOURNAL: str(scratch)}
    with (
        (scratch / "log").open("ab") as log,
        child_process(command, cwd=job.folder, env=environment, stdout=log, stderr=log) as child,
    ):
        while child.poll() is None:
            if cancelled.wait(0.05) or time.monotonic() > deadline:
                return "interrupted" if cancelled.is_set() else "timed out"
            if os.fstat(log.fileno()).st_size > MOST_PRINTED:  # What C code prints lands here too.
                log.truncate(0)
    if child.returncode in NO_ROOM:
        raise OSError(child.returncode, os.strerror(child.returncode))
    status = scratch / "status"
    return cast(Status, status.read_text()) if status.exists() else "crashed"
