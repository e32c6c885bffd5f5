import json
import re

import pytest

from helpers.book.records.measurement import Measurement
from helpers.regression.run_record import Command, Hardware, NotebookResult, Run, Step, merge_repeats


def replace(model, **changes):
    return model.model_copy(update=changes)


def measured(name, value, unit, better, **more):
    return Measurement(name=name, value=value, unit=unit, better=better, **{"repeats": [value] * 3} | more)


def repeated(measurement, times):
    return replace(measurement, repeats=[measurement.value] * times)


def rate(*repeats):
    return measured("rate", max(repeats), "frames/s", "higher", repeats=list(repeats))


def scores(*values):
    return [measured("accuracy", value, "%", "higher") for value in values]


def step(skipped):
    return Step(title="Go", need="gpu", skipped=skipped)


MACHINE = Hardware(system="Linux x86_64", cpu="A processor", cores=8, gpu="A card")
[ACCURACY] = scores(98.0)
LATENCY = measured("latency", 10.0, "ms", "lower", low=9.5, high=11.0, fastest=9.0, fast=9.2)
ERROR = measured("error", 0.0, "", "lower", tolerance=1e-4)
SIMILAR = measured("cosine", 0.99994, "", "higher", tolerance=1e-5)
SLOWER = measured("latency", 13.0, "ms", "lower", low=12.35, high=14.3, fastest=11.7, fast=12.0)
MOSTLY_SLOWER = replace(SLOWER, fastest=9.2)


def run(*measurements, status="passed", steps=(), name="n", exercises=(), **changes):
    notebook = NotebookResult(
        name=name, status=status, measurements=measurements, steps=steps, exercises=dict(exercises)
    )
    facts = {"started": "2026-01-01", "machine": MACHINE, "versions": {"torch": "2.11"}, "jobs": 1}
    command = Command(folder="no such folder", arguments=["my n.ipynb"])
    return Run(**facts | {"command": command, "notebooks": [notebook]} | changes)


@pytest.fixture
def compare(trtlab, tmp_path):
    def compare(base, new, *flags):
        (tmp_path / "base.json").write_text(base.to_json())
        (tmp_path / "record.json").write_text(new.to_json())
        return trtlab("compare", tmp_path / "base.json", tmp_path, *flags)[:2]

    return compare


@pytest.mark.parametrize(
    ("base", "new", "message"),
    [
        (run(ACCURACY), run(status="crashed"), "n: crashed"),
        (run(), run(name="other"), "n: missing"),
        (run(notebooks=[]), run(status="failed"), "n: failed"),
        (run(status="failed"), run(status="failed"), "did not pass before"),
        (run(status="not run"), run(status="timed out"), "did not pass before"),
        (run(SIMILAR), run(replace(SIMILAR, value=0.99986)), "0.99994 -> 0.99986 (-0.008%)"),
        (run(replace(SIMILAR, value=1e5)), run(replace(SIMILAR, value=99999.9)), "100,000 -> 99,999.9"),
        (run(ACCURACY), run(), "accuracy: no longer measured"),
        (run(steps=[step(skipped=False)]), run(steps=[step(skipped=True)]), "now skipped"),
        (run(ACCURACY), run(replace(ACCURACY, value=96.0)), "98% -> 96%"),
        (run(ACCURACY), run(replace(ACCURACY, value=96.0), machine=replace(MACHINE, gpu=None)), "96%"),
        (run(ACCURACY), run(replace(ACCURACY, unit="")), "cannot be compared"),
        (run(ERROR), run(replace(ERROR, value=2e-4)), "past its tolerance of 0.0001"),
        (run(LATENCY), run(SLOWER), "10 ms -> 13 ms (+30.0%)"),
        (run(replace(LATENCY, value=15.0, low=14.0, high=20.0)), run(SLOWER), "fastest call 9 ms -> 11.7 ms"),
        (run(rate(130, 128, 129)), run(rate(100, 99, 98)), "-23.1%"),
        (run(rate(130, 128, 90)), run(rate(*[100] * 10)), "-23.1%"),
        (run(rate(130)), run(rate(40)), "130 frames/s -> 40 frames/s"),
        (run(repeated(LATENCY, 1)), run(SLOWER), "past its tolerance of 15%"),
        (run(LATENCY), run(repeated(MOSTLY_SLOWER, 10)), "10 ms -> 13 ms"),
        (run(*scores(90, 80)), run(*scores(60, 80)), "accuracy (1 of 2): 90% -> 60%"),
        (run(*scores(90, 80)), run(*scores(90)), "accuracy (2 of 2): no longer measured"),
        (run(*scores(90)), run(*scores(90, 60)), "accuracy (2 of 2): 90% -> 60%"),
        (run(exercises={"e": "passed"}), run(exercises={"e": "not attempted"}), "e passed before"),
        (run(notebooks=[*run().notebooks, *run(name="a/welcome").notebooks]), run(), "a/welcome: missing"),
    ],
)
def test_a_regression_exits_1(compare, base, new, message):
    status, printed = compare(base, new)
    assert status == 1
    assert message in printed.partition("Regressions")[2]
    assert "1 regression." in printed


@pytest.mark.parametrize(
    ("base", "new", "message"),
    [
        (
            run(ACCURACY, ERROR),
            run(replace(ACCURACY, value=97.5), replace(ERROR, value=1e-4)),
            "No regressions",
        ),
        (run(), run(versions={"torch": "2.13", "onnx": "1"}), "torch: 2.11 -> 2.13\n  onnx: absent -> 1"),
        (run(), run(steps=[step(skipped=True)]), "is new, and skipped"),
        (run(LATENCY), run(replace(LATENCY, unit="msec")), "No regressions"),
        (
            run(notebooks=[*run().notebooks, *run(name="my_progress").notebooks], command=None),
            run(),
            "No regressions",
        ),
        (run(SLOWER), run(LATENCY), "better"),
        (run(LATENCY), run(replace(SLOWER, tolerance="40%")), "now 40% of the baseline"),
        (run(replace(LATENCY, fastest=5.0)), run(LATENCY), "No regressions"),
        (run(LATENCY), run(repeated(LATENCY, 1)), "No regressions"),
        (run(rate(130, 95, 90)), run(rate(*[100] * 10)), "within its noise"),
        (run(*scores(60, 90)), run(*scores(60, 90)), "No regressions"),
    ],
)
def test_other_changes_are_shown_and_exit_0(compare, base, new, message):
    status, printed = compare(base, new, "--strict")
    assert (status, message in printed, "No regressions" in printed) == (0, True, True)


@pytest.mark.parametrize(
    ("base", "new", "message", "reruns"),
    [
        (run(rate(130)), run(rate(70)), "or the machine was busy", {"baseline": 3, "new run": 3}),
        (run(rate(130)), run(rate(130)), "during the baseline", {"baseline": 3, "new run": 3}),
        (run(rate(130, 130)), run(rate(130, 130, 130)), "during the baseline", {"baseline": 3}),
        (run(LATENCY), run(repeated(SLOWER, 1)), "or the machine was busy", {"new run": 3}),
        (run(LATENCY), run(MOSTLY_SLOWER), "or the machine was busy", {"new run": 10}),
        (run(rate(130, 128, 90)), run(rate(100, 99, 98)), "or the machine was busy", {"new run": 10}),
        (run(LATENCY), run(SLOWER, machine=replace(MACHINE, gpu="B")), "hardware differs", {"baseline": 3}),
        (run(LATENCY), run(LATENCY, jobs=2), "side by side", {"new run": 3}),
        (run(*scores(90), command=None), run(*scores(60, 90)), "only the last value", {"baseline": 3}),
    ],
)
def test_what_the_runs_cannot_tell_is_undecided(compare, base, new, message, reruns):
    status, printed = compare(base, new)
    assert (status, message in printed, "No regressions" in printed) == (0, True, False)
    assert printed.splitlines()[-1].startswith("Undecided: 1 measurement needs")
    commands = re.findall(r"of the (.+):\n.* run .my n.ipynb. --out .+ --repeat (\d+)", printed)
    assert {side: int(repeat) for side, repeat in commands} == reruns
    assert compare(base, new, "--strict")[0] == 1


def test_a_record_without_its_command_still_gets_one(compare):
    old = run(rate(130), command=None)
    assert " run n.ipynb --out " in compare(old, old)[1]


def test_repeats_keep_each_value_of_a_name_and_the_worse_of_two():
    errors = [replace(ERROR, value=value) for value in (1.0, 2.0)]
    repeats = [run(*scores(90, 80), errors[0]), run(*scores(60, 80), errors[1])]
    merged = merge_repeats([repeat.notebooks[0] for repeat in repeats]).measurements
    assert [(m.value, m.repeats) for m in merged] == [(60, [90, 60]), (80, [80, 80]), (2, [1, 2])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        ("{", "not a record"),
        ("[]", "not a record"),
        ('{"format_version": 2}', "format 2"),
    ],
)
def test_what_is_not_a_run_is_refused(trtlab, tmp_path, content, message):
    if content:
        (tmp_path / "record.json").write_text(content)
    status, _, error = trtlab("compare", tmp_path, tmp_path)
    assert (status, message in error) == (2, True)


def test_keys_from_a_later_release_are_ignored(trtlab, tmp_path):
    facts = json.loads(run(ACCURACY).to_json())
    for part in (facts, facts["machine"], facts["notebooks"][0], facts["notebooks"][0]["measurements"][0]):
        part["added"] = 1
    (tmp_path / "record.json").write_text(json.dumps(facts))
    assert trtlab("compare", tmp_path, tmp_path)[0] == 0


@pytest.mark.parametrize("base", [run(status="failed"), run(status="not run"), run(notebooks=[])])
def test_a_gate_that_compared_nothing_does_not_pass(compare, base):
    status, printed = compare(base, run(ACCURACY))
    assert (status, "Nothing was compared" in printed, "No regressions" in printed) == (1, True, False)
