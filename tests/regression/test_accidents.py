"""`trtlab run` when things go wrong around it, and the report that a learner hands in."""

import base64
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import nbformat
import psutil
import pytest
from tenacity import retry, stop_after_delay, wait_fixed

from helpers.book.exercises import exercises_of
from helpers.regression import output_limits
from helpers.regression.run_record import load_run
from helpers.regression.scheduling import claim

pytestmark = pytest.mark.slow
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and limits")


def command(*arguments):
    return [sys.executable, "-m", "helpers", "run", *map(str, arguments)]


@retry(stop=stop_after_delay(60), wait=wait_fixed(0.1), reraise=True)
def wait_until_ended(pid):
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_wrong_answer_fails_its_lesson_and_hides_no_other(trtlab, notebook, tmp_path):
    start = """from helpers.book import check
from helpers.book.exercises import exercises_of
right = {exercise.name: exercise.solution for exercise in exercises_of("12")}"""
    first, *others = (exercise.name for exercise in exercises_of("12"))
    answers = [f"check({first!r}, lambda *_: 0)", *(f"check({name!r}, right[{name!r}])" for name in others)]
    paths = [notebook("wrong", start, *answers), notebook("stops", start, answers[1], "1 / 0", answers[2])]
    status, printed, _ = trtlab("run", *paths, "--out", tmp_path / "out")
    wrong, stops = load_run(tmp_path / "out").notebooks
    assert (status, wrong.status, wrong.error) == (1, "failed", f"Wrong answer: {first}.")
    assert list(stops.exercises.values()) == ["passed", "not reached"]
    assert "2 of 3 exercises passed" in printed and f"Not reached: {others[1]}." in printed
    page = (tmp_path / "out/index.html").read_text("utf-8")
    assert "2 of 3" in page and "not reached" in page


def test_a_second_run_into_one_folder_is_refused(trtlab, notebook, tmp_path):
    with claim(tmp_path / "out"):
        status, _, error = trtlab("run", notebook("n", "1"), "--out", tmp_path / "out")
    assert (status, "Another run is writing" in error) == (2, True)
    assert not list((tmp_path / "out").glob("[!.]*"))


@posix
@pytest.mark.parametrize("name", ["SIGHUP", "SIGKILL"])
def test_a_run_that_is_cut_off_leaves_no_kernel_and_a_true_record(notebook, tmp_path, name):
    code = f"""import os, pathlib, psutil, time
pathlib.Path("processes").write_text(f"{{os.getpid()}} {{os.getppid()}}")
psutil.Process().parent().parent().send_signal({getattr(signal, name)})
time.sleep(3600)"""
    paths = notebook("running", code), notebook("later", "1")
    hear = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # noqa: E731 - the tests may be under nohup
    assert subprocess.run(command(*paths, "--out", tmp_path / "out"), preexec_fn=hear).returncode
    assert [result.status for result in load_run(tmp_path / "out").notebooks] == ["interrupted", "not run"]
    with claim(tmp_path / "out"):  # The lock went with its process.
        pass
    for kernel_or_worker in (tmp_path / "processes").read_text().split():
        wait_until_ended(int(kernel_or_worker))


@posix
def test_a_full_disk_is_named_and_is_no_fault_of_the_notebook(notebook, tmp_path):
    import resource

    done = subprocess.run(
        command(
            notebook("large", "print('y' * 2_000_000)"), notebook("later", "1"), "--out", tmp_path / "out"
        ),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "IPYTHONDIR": str(tmp_path / "ipython")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n"), "no room" in done.stderr) == (2, 1, True)
    large, later = load_run(tmp_path / "out").notebooks
    assert (large.status, "no room" in large.error, later.status) == ("interrupted", True, "not run")


def test_floods_are_cut_and_the_reports_say_where(trtlab, notebook, tmp_path):
    floods = notebook(
        "floods",
        "from IPython.display import HTML, clear_output, display\n"
        "for _ in range(6): clear_output(wait=True); display(HTML('y' * 9_000_000))\nclear_output()",
        "for _ in range(30_000): print('y' * 1000)",
        "display(HTML('y' * 51_000_000))",
        "raise ValueError('start ' + 'y' * 300_000 + ' end')",
    )
    _, printed, _ = trtlab("run", floods, "--out", tmp_path / "out")
    [result] = load_run(tmp_path / "out").notebooks
    assert [re.search(r"code cell (\d)", cut)[1] for cut in result.cuts] == ["2", "3"]
    assert all(
        cut in printed and cut in (tmp_path / "out/index.html").read_text("utf-8") for cut in result.cuts
    )
    assert re.fullmatch(
        r"ValueError in code cell 4: start y+ \[… [\d,]+ characters cut …\] y+ end", result.error
    )
    assert len(result.details) < 1.01 * output_limits.LONGEST_DETAILS
    assert (tmp_path / "out/floods.ipynb").stat().st_size < 1.1 * output_limits.MOST_PRINTED


def test_the_page_has_each_kind_of_figure_and_a_step_that_declined(trtlab, notebook, tmp_path):
    path = notebook(
        "figures",
        "from IPython.display import display\n"
        "display({'image/jpeg': 'AAAA', 'image/svg+xml': '<svg/>'}, raw=True)\n"
        "display({'image/svg+xml': '<svg><script/></svg>'}, raw=True)",
        "from helpers.book.runtime.needs import NEEDS, Need\nNEEDS['cpp'] = Need('', lambda: True)\n"
        "%load_ext helpers.book",
        "%needs cpp Step\nprint('Not run: the program was not compiled above.')",
    )
    deep = nbformat.read(path, 4)
    for _ in range(190):  # Just within what is read.
        deep.metadata = {"inner": deep.metadata}
    nbformat.write(deep, path)
    status, printed, _ = trtlab("run", path, "--out", tmp_path / "out")
    assert (status, "Steps skipped: 1." in printed) == (0, True)
    jpeg, svg = re.findall(
        r'src="data:image/(.*?);base64,(.*?)"', (tmp_path / "out/index.html").read_text("utf-8")
    )
    assert (jpeg, svg[0]) == (("jpeg", "AAAA"), "svg+xml")
    assert base64.b64decode(svg[1]).startswith(b'<svg xmlns="http://www.w3.org/2000/svg">')
