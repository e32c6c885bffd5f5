import io
import math
import os
import signal
import sys
import time
from contextlib import closing

import psutil
import pytest

from helpers.base.children import stop
from helpers.errors import InputError, LabError
from helpers.workflow import isolation
from helpers.workflow.isolation import CrashError, HangError, OutOfTimeError, Worker, head_start

pytestmark = pytest.mark.usefixtures("unforked_workers")
ENDLESS = """g () => (float y) <bool go = {1}, float x = {1}> {
    y = Loop ("", go, x) <body = b (int64 i, bool c, float s) => (bool d, float t) {
        d = Identity (c) t = Neg (s) }> }"""


@pytest.mark.slow
def test_a_worker_reports_an_abort_with_its_last_words_and_goes_on():
    with closing(Worker()) as worker:
        assert worker.call(os.write, 1, b"noise from an earlier call\n")
        with pytest.raises(CrashError, match=r"crashed \(.+\)\.\nlast words$"):
            worker.call(exec, "import os; os.write(2, b'last words'); os.abort()")
        assert worker.call(os.getpid) != os.getpid()
        with pytest.raises(LabError, match="ValueError"):
            worker.call(math.sqrt, -1)
        with pytest.raises(OutOfTimeError), worker.until(worker.clock() + 0.1):
            worker.call(time.sleep, 60)


@pytest.mark.slow
def test_a_worker_shows_progress_and_ends_a_step_that_makes_none(monkeypatch, graph):
    monkeypatch.setenv("TRTLAB_STEP_TIMEOUT", "0.2")
    slow_but_sound = "for n in range(4): report_progress(f'part {n}'); time.sleep(0.3)"
    endless = "print('bar', end='', file=progress_file()); watch_step('in a loop'); sum(itertools.repeat(0))"
    run_for_ever = "from helpers.sessions import SessionRunner; SessionRunner(model)({})"
    imports = "import itertools, time\nfrom helpers.base.progress import *\n"
    with closing(Worker(shown := io.StringIO())) as worker:
        process = psutil.Process(worker.call(os.getpid))
        worker.call(exec, imports + slow_but_sound, {})
        with pytest.raises(HangError, match=r"hung in a loop.*TRTLAB_STEP_TIMEOUT"):
            worker.call(exec, imports + endless, {})
        assert not process.is_running()
        with pytest.raises(HangError, match="ran a model with a Loop"):
            worker.call(exec, imports + run_for_ever, {"model": graph(ENDLESS)})
    assert shown.getvalue() == "part 0\npart 1\npart 2\npart 3\nbar"


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="The worker sends the signal.")
def test_ctrl_c_ends_a_call_and_its_reply_answers_no_other(ctrl_c):
    with closing(Worker()) as worker:
        with pytest.raises(KeyboardInterrupt):
            worker.call(exec, f"import os, time; os.kill({os.getpid()}, {signal.SIGINT:d}); time.sleep(60)")
        assert worker.call(abs, -1) == 1


@pytest.mark.slow
def test_only_the_first_worker_takes_the_process_that_had_a_head_start():
    has_torch = "'torch' in __import__('sys').modules"
    with head_start(), closing(Worker()) as first, closing(Worker()) as second:
        assert (first.call(eval, has_torch), second.call(eval, has_torch)) == (True, False)


@pytest.fixture
def forked(monkeypatch):
    """Workers are forks of a server that loads no library, and is ended after the test."""
    monkeypatch.setattr(isolation, "_spares", spares := [])
    monkeypatch.setattr(isolation, "_LIBRARIES", "colorsys")
    isolation.fork_workers()
    yield
    for spare in spares:
        spare.resources.close()


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere each worker is a new process.")
class TestForkedWorkers:
    def test_they_share_the_loading_and_nothing_else(self, forked):
        with closing(Worker()) as worker:
            worker.call(exec, "import sys; sys.modules['colorsys'].ONE_THIRD = 0")
            server, first = worker.call(os.getppid), worker.call(os.getpid)
        assert not psutil.pid_exists(first)
        with closing(Worker()) as worker:
            assert worker.call(os.getppid) == server != os.getpid()
            assert worker.call(eval, "__import__('colorsys').ONE_THIRD") == 1 / 3

    def test_they_follow_the_callers_folder_and_variables(self, forked, monkeypatch, tmp_path):
        with closing(Worker()) as worker:
            server = worker.call(os.getppid)
            worker.close()
            monkeypatch.setenv("TRTLAB_TENSORRT", "rtx")
            monkeypatch.chdir(tmp_path)
            (library := tmp_path / "library").mkdir()
            (library / "new_module.py").write_text("answer = 42")
            monkeypatch.syspath_prepend(library)
            assert worker.call(os.getenv, "TRTLAB_TENSORRT") == "rtx"
            assert worker.call(os.getcwd) == str(tmp_path)
            assert worker.call(eval, "__import__('new_module').answer") == 42
            assert worker.call(os.getppid) == server

    def test_a_server_that_was_ended_while_idle_fails_no_call(self, forked):
        [server] = isolation._spares
        stop(server.process)
        with closing(Worker()) as worker:
            assert worker.call(abs, -1) == 1

    @pytest.mark.parametrize(("ending", "words"), [("abort()", "signal 6"), ("_exit(0)", "exit status 0")])
    def test_a_crash_is_told_as_in_a_new_process(self, forked, ending, words):
        with closing(Worker()) as worker:
            with pytest.raises(CrashError, match=rf"{words}\)\.\nlast words$"):
                worker.call(exec, f"import os; os.write(2, b'last words'); os.{ending}")
            assert worker.call(abs, -1) == 1


def test_a_head_start_that_nobody_takes_is_ended():
    before = set(psutil.Process().children())
    with head_start():
        started = set(psutil.Process().children()) - before
    assert started and not any(process.is_running() for process in started)


@pytest.mark.parametrize("setting", ["soon", "0", "-5", "nan"])
def test_a_time_limit_that_is_no_number_of_seconds_is_bad_input(monkeypatch, setting):
    monkeypatch.setenv("TRTLAB_STEP_TIMEOUT", setting)
    with pytest.raises(InputError, match="TRTLAB_STEP_TIMEOUT"):
        Worker()
