"""Running many notebooks, with reports that are whole at every moment."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from helpers.base.gpu import why_no_gpu
from helpers.book.runtime.needs import describe, needs_gpu
from helpers.errors import InputError, LabError
from helpers.regression.cell_outputs import exercises_of
from helpers.regression.environment import describe_hardware, library_versions
from helpers.regression.executing import execute
from helpers.regression.planning import Job
from helpers.regression.report_files import write_reports
from helpers.regression.run_record import Command, NotebookResult, Run, Status, merge_repeats

_WAITING = "The run ended before this notebook began."
_RUNNING = "This notebook had begun, and had not finished when this report was written."


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Keep other runs out of the folder. The system drops the lock however this process ends."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(out / ".trtlab-run.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {out}. Wait for it, or choose another --out.") from None
    with held:
        yield


def run_jobs(
    jobs: Sequence[Job],
    out: Path,
    *,
    command: Command,
    timeout: float,
    at_once: int,
    repeat: int,
    require_gpu: bool,
    announce: Callable[[NotebookResult], None],
) -> Run:
    started, hardware = datetime.now(UTC).isoformat(timespec="seconds"), describe_hardware()
    waiting, gpu_missing = _WAITING, require_gpu and not hardware.gpu
    if gpu_missing:
        reason = why_no_gpu() or "the driver finds none"
        waiting = f"--require gpu: there is no NVIDIA GPU to use, as {reason}. `trtlab doctor` says more."
    results = [_unfinished(job, "not run", waiting) for job in jobs]
    run = Run(
        started=started,
        machine=hardware,
        versions=library_versions(),
        jobs=min(at_once, len(jobs)),
        command=command,
        notebooks=results,
    )
    write_reports(run, out)
    if gpu_missing:
        raise LabError(waiting)

    repeats: list[list[NotebookResult]] = [[] for _ in jobs]
    cancelled, reporting = threading.Event(), threading.Lock()

    def report(index: int, result: NotebookResult) -> None:
        with reporting:
            run.notebooks[index] = result
            write_reports(run, out)

    def work(index: int) -> None:
        if cancelled.is_set():
            return
        try:
            # What the reports must say if nothing of ours runs again.
            report(index, _unfinished(jobs[index], "interrupted", _RUNNING))
            result = execute(jobs[index], timeout, cancelled)
            repeats[index].append(result := _fail_on_gpu_skips(result) if require_gpu else result)
            report(index, merge_repeats(repeats[index]))
        except InputError as error:  # The disk is full, so the other notebooks would fare no better.
            cancelled.set()
            with suppress(InputError):
                report(index, _unfinished(jobs[index], "interrupted", str(error)))
            raise
        with reporting:
            announce(result)

    pool = ThreadPoolExecutor(at_once)
    try:
        # Round by round, so that one busy minute on the machine cannot spoil all of a notebook's repeats.
        for _ in range(repeat):
            due = [index for index, earlier in enumerate(repeats) if all(r.passed for r in earlier)]
            list(pool.map(work, due))
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
    return run


def _unfinished(job: Job, status: Status, error: str) -> NotebookResult:
    exercises = exercises_of(job.notebook, {})
    return NotebookResult(
        name=job.name,
        status=status,
        parameters=job.parameters,
        error=error,
        steps=[],
        exercises=exercises,
        measurements=[],
    )


def _fail_on_gpu_skips(result: NotebookResult) -> NotebookResult:
    step = next((step for step in result.skipped if needs_gpu(step.need)), None)
    if step is None or not result.passed:
        return result
    error = f'--require gpu: "{step.title}" was skipped. It needs {describe(step.need)}.'
    return result.model_copy(update={"status": "failed", "error": error})
