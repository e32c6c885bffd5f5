"""What a wrong answer does to a whole notebook, under each thing that runs one."""

import json
import subprocess
import sys

import pytest
from jupyter_client.manager import run_kernel

from helpers.book.records.journal import Graded, progress_folder, read_events

pytestmark = pytest.mark.slow

CELLS = [
    "from helpers.book import check",
    "check('01-driver', lambda driver, library: True)",
    "check('01-proof', lambda a, b: a.shape == b.shape and (abs(a - b) <= 0.05).all())",
    "check('01-loader', lambda name, path, files: next((f for f in path if name in files.get(f, [])), None))",
]
GRADES = {"01-driver": "not yet", "01-proof": "passed", "01-loader": "passed"}


@pytest.fixture
def lesson(notebook):
    return notebook("lesson", *CELLS)


def test_run_all_goes_on_for_a_learner():
    """Run All stops at the first reply that is an error. JupyterLab's requests allow input."""
    with run_kernel() as kernel:
        replies = [kernel.execute(cell, allow_stdin=True, reply=True, timeout=300) for cell in CELLS]
    assert [reply["content"]["status"] for reply in replies] == ["ok"] * len(CELLS)
    assert {event.name: event.status for event in read_events(progress_folder(), Graded)} == GRADES


def test_trtlab_run_fails_the_lesson_and_grades_the_rest(lesson, trtlab, tmp_path):
    status, _, _ = trtlab("run", lesson, "--out", tmp_path / "report")
    (result,) = json.loads((tmp_path / "report/record.json").read_text(encoding="utf-8"))["notebooks"]
    assert (status, result["status"], result["exercises"]) == (1, "failed", GRADES)


@pytest.mark.parametrize(
    "command",
    [
        ["papermill", "-k", "python3", "-l", "python", "lesson.ipynb", "out.ipynb"],
        ["pytest", "--nbval-lax", "--nbval-current-env"],
    ],
    ids=["papermill", "nbval"],
)
def test_other_runners_fail_the_lesson(lesson, command):
    ended = subprocess.run(
        [sys.executable, "-m", *command], cwd=lesson.parent, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 1
    assert "Exercise 01-driver does not pass yet" in ended.stdout + ended.stderr
