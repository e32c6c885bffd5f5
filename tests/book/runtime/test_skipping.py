import re
from pathlib import Path

import pytest

from helpers.book.lessons import code_cells, lesson_paths
from helpers.book.runtime import changed_variables, needs, skipping
from helpers.errors import InputError

CELL = ["%needs gpu It's a step\n", "ran = True\n"]


@pytest.fixture
def skipped(monkeypatch):
    """Run a cell on a machine that has nothing; return what it displayed."""

    def run(lines, has=()):
        shown, names = [], {}
        for module in (skipping, needs):
            monkeypatch.setattr(module, "machine_has", lambda need: need in has)
        monkeypatch.setattr(skipping, "display", lambda thing, **options: shown.append((str(thing), options)))
        exec("".join(skipping.guard_cell(lines)), names)
        assert "ran" not in names
        return shown

    return run


def test_a_met_need_keeps_the_code_and_its_line_numbers(monkeypatch):
    monkeypatch.setattr(skipping, "machine_has", lambda need: True)
    assert skipping.guard_cell(CELL) == ["\n", "ran = True\n"]
    assert skipping.guard_cell(["x = 1\n"]) == ["x = 1\n"]


def test_an_unmet_need_shows_a_marked_notice(skipped):
    [(text, options)] = skipped(CELL)
    assert text.startswith("Skipped: It's a step\nThis step needs an NVIDIA GPU.\nMissing here: a usable GPU")
    assert options["metadata"] == {skipping.SKIP_METADATA: {"need": "gpu", "title": "It's a step"}}


def test_a_recording_is_shown_only_under_the_code_that_made_it(skipped, monkeypatch):
    recording = {"card": "NVIDIA card", "outputs": [{"text/plain": "42"}]}
    monkeypatch.setattr(skipping, "recordings", lambda: {skipping.fingerprint("".join(CELL)): recording})
    (notice, _), (output, _) = skipped(CELL)
    assert "NVIDIA card, recorded and not run here" in notice
    assert output == "[recorded] 42"
    assert len(skipped([*CELL, "edited = True\n"])) == 1


def test_a_misspelt_need_is_an_error_and_not_a_skip():
    with pytest.raises(InputError, match="not 'gpus'"):
        exec("".join(skipping.guard_cell(["%needs gpus Step\n"])))


@pytest.mark.parametrize(
    ("need", "has", "missing", "command"),
    [
        ("ort-cuda,cpp", ["gpu", "ort-cuda"], "cpp", "onnxruntime-cpp="),
        ("ort-cuda,cpp", ["gpu", "cpp"], "ort-cuda", "%pip install onnxruntime-gpu"),
        ("full-tensorrt", [], "full-tensorrt", "a usable GPU"),
        ("compiler", [], "compiler", "install"),
    ],
)
def test_a_notice_gives_the_command_for_what_is_missing(skipped, monkeypatch, need, has, missing, command):
    monkeypatch.delenv("ONNXRUNTIME_ROOT", raising=False), monkeypatch.delenv("CONDA_PREFIX", raising=False)
    [(text, options)] = skipped([f"%needs {need} Step\n", "ran = True\n"], has)
    assert command in text.partition("Missing here")[2]
    assert options["metadata"][skipping.SKIP_METADATA]["need"] == missing


@pytest.mark.parametrize(
    ("cells", "changed"),
    [
        ([], ""),
        (["video = None", "output_dir = 'elsewhere'", "mine = 3", "def answer():\n    size = 1", "1 +"], ""),
        (["video = 'mine.mp4'", "video = video or 'demo.mp4'"], "`video`"),
        (["size = 320", "for size in (1, 2): pass"], "`size`"),
        (["model = load('mine.onnx')", "model = model.half()"], "`model`"),
        (["shapes['x'] = 2", "a, *size = 1, 2"], "`shapes`, `size`"),
        (["video = 'mine.mp4'", "video = None  # again", "model = 0", "model = load()"], ""),
    ],
)
def test_a_recording_is_not_shown_under_a_learners_own_values(skipped, monkeypatch, notebook, cells, changed):
    code = ["video = video or 'demo.mp4'", "for size in (1, 2): pass", "model = load()\nmodel = model.half()"]
    parameters = "output_dir = 'out'\nvideo = None\nsize = 704\nshapes = {}"
    lesson, cell = notebook("lesson", *code, parameters=parameters), skipping.fingerprint("".join(CELL))
    monkeypatch.setattr(
        skipping, "recordings", lambda: {cell: {"card": "H100", "outputs": [{"text/plain": "42"}]}}
    )
    monkeypatch.setattr(skipping, "_lessons_by_cell", lambda: {cell: lesson})
    monkeypatch.setattr(changed_variables, "_cells_run", [parameters, *code, *cells])
    (notice, _), *outputs = skipped(CELL)
    assert len(outputs) == (0 if changed else 1)
    assert (f"the lesson's own {changed}." in notice) == bool(changed)


@pytest.mark.parametrize("lesson", lesson_paths(), ids=lambda path: path.stem)
def test_every_parameter_of_every_lesson_hides_its_recordings(monkeypatch, lesson):
    cells = code_cells(lesson)
    sources = [cell["source"] for cell in cells]
    monkeypatch.setattr(changed_variables, "_cells_run", sources)
    assert changed_variables.changed_names(lesson) == []
    place = next(i for i, cell in enumerate(cells) if "parameters" in cell["metadata"].get("tags", ()))
    for name in set(re.findall(r"^\w+", sources[place], re.MULTILINE)) - {"output_dir"}:
        run = [*sources[: place + 1], f"{name} = 'mine'", *sources[place + 1 :]]
        monkeypatch.setattr(changed_variables, "_cells_run", run)
        assert changed_variables.changed_names(lesson) == [name]


def test_the_manual_lists_every_need():
    manual = (Path(__file__).parents[3] / "docs/writing-lessons.md").read_text(encoding="utf-8")
    rows = manual.partition("| Need | Met by |\n")[2].partition("\n\n")[0].splitlines()
    listed = {name for row in rows for name in re.findall(r"`(.+?)`", row.split("|")[1])}
    assert listed == set(needs.NEEDS)
