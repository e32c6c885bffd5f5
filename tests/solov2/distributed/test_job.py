"""What a job does again and what it refuses, with one real worker in this process in place of a pool."""

import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock

from helpers.assets import PERSON_WEIGHTS
from helpers.engines.plan_files import sidecar_path
from helpers.solov2.distributed.actor import Worker
from helpers.solov2.distributed.job import Job
from helpers.solov2.distributed.receipts import Counts, Video


@pytest.fixture
def segment(trtlab, tiny_model, tiny_clip, tmp_path, monkeypatch):
    """Run the command; return its status, the videos that it worked on, and its standard error."""
    worked_on = []

    @contextmanager
    def pool(job, videos, folder):
        def run(tasks, tick):
            for task in tasks:
                worked_on.append(task.name)
                files = {name: getattr(task, name) for name in ("output", "results")}
                task = task._replace(**{n: f and tmp_path / f"made{f.suffix}" for n, f in files.items()})
                *_, outcome = worker.segment(task, job.options)
                yield task, outcome

        worker = Worker()
        worker.load(job.model | {"batch": 1}, "pyav", torch.get_num_threads(), folder)
        yield SimpleNamespace(run=run)

    def run(*arguments, output=("-o", "out", "--results", "r.jsonl")):
        worked_on.clear()
        status, _, err = trtlab("segment", *tiny_model, *output, *arguments)
        return status, sorted(worked_on), err

    monkeypatch.setattr(Job, "_pool", pool)
    monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", "0")  # So that the worker's setting is undone.
    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny_clip(Path("a.mp4"), 1), "b.mp4")
    return run


def sources():
    lines = map(json.loads, Path("r.jsonl").read_text().splitlines())
    return list(dict.fromkeys(line["source"] for line in lines))


BOTH = ["a.mp4", "b.mp4"]


@pytest.mark.slow
def test_a_rerun_does_only_what_changed(segment, tiny_clip):
    assert segment(*BOTH)[:2] == (0, BOTH)
    first = Path("r.jsonl").read_bytes()
    Path("r.jsonl").unlink()
    assert segment(*BOTH, "--workers", 3)[:2] == (0, [])
    assert Path("r.jsonl").read_bytes() == first

    Path("out/b.mp4").unlink()
    assert segment(*BOTH)[1] == ["b.mp4"]
    assert Path("r.jsonl").read_bytes() == first
    tiny_clip(Path("a.mp4"), 2)
    assert segment("b.mp4", "a.mp4", "./b.mp4")[1] == ["a.mp4"]
    assert sources() == ["b.mp4", "a.mp4"]
    assert segment("b.mp4", "--workers", 1)[1] == []
    assert sources() == ["a.mp4", "b.mp4"]
    Path("r.jsonl").unlink()
    assert segment("b.mp4", "--workers", 1)[1] == []
    assert sources() == ["b.mp4"]


@pytest.mark.slow
@pytest.mark.parametrize("has_receipts", [True, False])
def test_a_later_namesake_replaces_nothing(segment, tiny_clip, has_receipts):
    segment(*BOTH)
    if not has_receipts:
        shutil.rmtree("out/.trtlab")
    first = Path("out/a.mp4").read_bytes()
    for folder in ("yard", "old/yard"):
        tiny_clip(Path(folder, "a.mp4"), 2)
    assert segment("yard/a.mp4", "--workers", 1)[:2] == (0, ["yard/a.mp4"])
    assert segment("old/yard/a.mp4", "--workers", 1)[:2] == (0, ["yard-2/a.mp4"])
    assert segment("old/yard/a.mp4", "yard/a.mp4")[:2] == (0, [])
    assert Path("out/a.mp4").read_bytes() == first
    assert sources() == BOTH * has_receipts + ["yard-2/a.mp4", "yard/a.mp4"]


@pytest.mark.slow
def test_an_input_that_has_moved_keeps_its_lines(segment, tiny_clip):
    segment(*BOTH)
    first = Path("r.jsonl").read_bytes()
    Path("done").mkdir()
    shutil.move("a.mp4", "done")
    for inputs in (BOTH, ["b.mp4", "--workers", 1]):
        for _ in ("with the results file", "and as if the job had been stopped before it wrote one"):
            assert segment(*inputs)[:2] == (0, [])
            assert Path("r.jsonl").read_bytes() == first
            Path("r.jsonl").unlink()
    assert segment("b.mp4", "--workers", 1, output=("-o", "out", "--results", "other"))[0] == 0
    assert "a.mp4" not in Path("other").read_text()
    tiny_clip(Path("a.mp4"), 2)  # Another video takes its place.
    assert segment("done/a.mp4", "b.mp4", "a.mp4")[:2] == (0, [f"{Path.cwd().name}/a.mp4"])
    assert Path("r.jsonl").read_bytes().startswith(first)


@pytest.mark.slow
def test_a_receipt_of_the_first_release_opens(segment):
    segment(*BOTH)
    fields = "format_version name path source settings output results frames instances"
    for file in Path("out/.trtlab").glob("*.json"):
        receipt = json.loads(file.read_text())
        file.write_text(json.dumps({name: receipt[name] for name in fields.split()}))
    assert segment(*BOTH)[:2] == (0, [])


@pytest.mark.slow
def test_a_cut_video_is_kept_and_fails_each_run(segment, tiny_clip):
    whole = tiny_clip(Path("a.mp4"), 6).read_bytes()
    Path("a.mp4").write_bytes(whole[:-40])
    assert segment("a.mp4", output=("-o", "alone.mp4"))[0] == 1
    assert segment(*BOTH)[:2] == (1, BOTH)
    status, worked_on, err = segment(*BOTH)
    assert (status, worked_on, sources()) == (1, [], BOTH)
    assert "a.mp4 is damaged: about 1 of 6" in err
    assert Path("alone.mp4").exists() and Path("out/a.mp4").exists()


@pytest.mark.slow
@pytest.mark.parametrize("change", [("--score-threshold", 0.1), ("--frames", 1), ("--weights", "other")])
def test_other_settings_redo_a_video(segment, small_weights, change):
    shutil.copy(small_weights, "other")
    segment("a.mp4", "--workers", 1)
    assert segment("a.mp4", "--workers", 1, *change)[:2] == (0, ["a.mp4"])


def test_an_engine_s_class_names_and_threshold_are_among_the_settings(tmp_path):
    (engine := tmp_path / "a.engine").write_bytes(b"plan")
    video = Video("a.mp4", tmp_path / "a.mp4", None, None)
    facts = dict.fromkeys(("sha256", "target", "model", "precision"), "") | {"size": 4, "shapes": []}

    def was_done(metadata, weights=None):
        sidecar_path(engine).write_text(json.dumps(facts | {"format_version": 1, "metadata": metadata}))
        job = Job([video.source], tmp_path, None, {"weights": weights, "engine": engine}, {"frames": None})
        with job._ledger() as ledger:
            done = ledger.finished(video)
            ledger.enter(video, Counts(1, 1), None, None)
        return bool(done)

    assert [was_done({}), was_done({}), was_done({}, PERSON_WEIGHTS)] == [False, True, False]
    for metadata in (
        {"trtlab.classes": '["a"]'},
        {"trtlab.classes": '["b"]'},
        {"trtlab.score_threshold": "1"},
    ):
        assert [was_done(metadata), was_done(metadata)] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        (".json", lambda _: "["),
        (".json", lambda _: "[]"),
        (".jsonl", lambda text: text[:-9]),
        (".json", lambda text: text.replace('"format_version": 1', '"format_version": 2')),
    ],
)
def test_a_receipt_that_cannot_be_trusted_redoes_its_video(segment, suffix, damage):
    segment("a.mp4", "--workers", 1)
    [file] = Path("out/.trtlab").glob(f"*{suffix}")
    file.write_text(damage(file.read_text()))
    # With no receipt, nothing shows whose the earlier output is.
    name = "a.mp4" if suffix == ".jsonl" else f"{Path.cwd().name}/a.mp4"
    assert segment("a.mp4", "--workers", 1)[:2] == (0, [name])
    assert sources() == [name]


@pytest.mark.slow
def test_results_that_are_asked_for_later_and_results_alone(segment):
    segment(*BOTH, output=())
    assert sorted(path.name for path in Path("segmented").iterdir()) == [".trtlab", *BOTH]
    assert segment(*BOTH, output=("--results", "r.jsonl"))[1] == BOTH
    first, alone = Path("r.jsonl").read_bytes(), ("--no-video", "--results", "r.jsonl")
    assert [segment(*BOTH, output=alone)[1] for _ in range(2)] == [BOTH, []]
    assert Path("r.jsonl").read_bytes() == first


def test_broken_videos_are_named_and_the_others_finish(segment):
    Path("text.mp4").write_text("not a video")
    whole = Path("a.mp4").read_bytes()
    Path("hollow.mp4").write_bytes(whole[: whole.index(b"mdat") + 20])  # It opens, and fails in the worker.
    Path("yard").mkdir()
    shutil.copy("a.mp4", "yard")
    inputs = "text.mp4", "a.mp4", "gone.mp4", "hollow.mp4", "yard/a.mp4"
    status, worked_on, err = segment(*inputs)
    assert (status, worked_on) == (1, ["a.mp4", "hollow.mp4", "yard/a.mp4"])
    assert "Left out text.mp4, gone.mp4, hollow.mp4," in err
    assert sources() == ["a.mp4", "yard/a.mp4"]
    assert sorted(Path("out").rglob("*.mp4")) == [Path("out/a.mp4"), Path("out/yard/a.mp4")]

    assert segment(*inputs)[:2] == (1, ["hollow.mp4"])
    assert segment("text.mp4", "gone.mp4")[0] == 1
    assert sources() == ["a.mp4", "yard/a.mp4"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-o", "."], "also used"),
        (["--results", "b.mp4"], "also used"),
        (["--results", "out/a.mp4"], "also used"),
        (["--results", "out"], "also used"),
        (["-o", "all.mp4"], "names a folder"),
        (["--workers", 0], "above 0"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(segment, arguments, said):
    status, worked_on, err = segment(*BOTH, *arguments)
    assert (status, worked_on) == (2, [])
    assert said in err
    assert sorted(path.name for path in Path().iterdir()) == BOTH


def test_a_second_job_in_the_same_folder_is_refused(segment):
    with FileLock("out/.trtlab/lock"):
        status, _, err = segment(*BOTH)
    assert status == 2
    assert "Another job" in err


def test_without_ray(segment, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    status, _, err = segment(*BOTH, "--ray", "auto")
    assert status == 2
    assert "pip install" in err
    assert segment(*BOTH)[0] == 0
