"""Stored outputs hold on any machine without a GPU, whichever optional tools it has."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbval.plugin import get_sanitize_patterns

from helpers.book.lessons import code_cells, lesson_paths
from helpers.book.runtime import needs, skipping
from helpers.doctor import install_advice

ROOT = Path(__file__).parents[2]
PATTERNS = get_sanitize_patterns((ROOT / "tests/nbval.cfg").read_text(encoding="utf-8"))


def as_nbval_sees(text):
    for pattern, replacement in PATTERNS:
        text = re.sub(pattern, replacement, text)
    return text


def rests_on_gpu(need):
    return need == "gpu" or any(map(rests_on_gpu, needs.NEEDS[need].rests_on))


@pytest.mark.parametrize("has_tools", [True, False], ids=["every tool", "no tool, another PyTorch"])
def test_every_stored_notice_is_the_one_that_this_machine_would_show(monkeypatch, has_tools):
    shown = []
    for module in (skipping, needs):
        monkeypatch.setattr(
            module, "machine_has", lambda need: has_tools and not rests_on_gpu(need.split(",")[0])
        )
    monkeypatch.setattr(
        install_advice, "why_no_gpu", lambda: "it has no CUDA" if has_tools else "it finds none"
    )
    monkeypatch.setattr(skipping, "display", lambda thing, **options: shown.append(thing))
    monkeypatch.setattr(skipping, "_lessons_by_cell", dict)
    compared = 0
    for cell in (cell for lesson in lesson_paths() for cell in code_cells(lesson)):
        if cell["outputs"] and skipping.SKIP_METADATA in cell["outputs"][0].get("metadata", {}):
            shown.clear()
            exec("".join(skipping.guard_cell(cell["source"].splitlines(keepends=True))))
            stored = ["".join(cell["outputs"][0]["data"][kind]) for kind in ("text/plain", "text/html")]
            assert list(map(as_nbval_sees, (shown[0].text, shown[0].html))) == list(
                map(as_nbval_sees, stored)
            )
            compared += 1
    assert compared


@pytest.mark.slow
@pytest.mark.tensorrt
def test_only_the_steps_that_lack_a_tool_go_uncompared(notebook, tmp_path):
    path = notebook("lesson", "%load_ext helpers.book", "%needs cpp Compile\nprint('built')", "print('new')")
    lesson = nbformat.read(path, as_version=4)
    for cell, text in zip(lesson.cells[1:], ("built\n", "old\n"), strict=True):
        cell.outputs, cell.execution_count = [nbformat.v4.new_output("stream", text=text)], 1
    nbformat.write(lesson, path)
    command = ["pytest", "-q", "--nbval", "--nbval-current-env", "-p", "tests.notebooks.optional_tools", path]
    no_headers = {"ONNXRUNTIME_ROOT": "", "CONDA_PREFIX": "", "TRTLAB_TEST_EXTRAS": ""}
    run = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=ROOT,
        env=os.environ | no_headers,
        capture_output=True,
        errors="replace",
    )
    assert "1 failed, 1 passed, 1 skipped" in run.stdout and "Cell 2" in run.stdout, run.stdout
