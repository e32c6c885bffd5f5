import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from helpers.base.children import child_process, our_import_path, run_child

# As a kernel does, the grandchild leaves its parent's session.
CHILD = """import os, subprocess, sys, time
grandchild = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
print(os.getpid(), grandchild.pid, flush=True)
time.sleep(600)"""
PARENT = f"""import sys
from helpers.base.children import child_process
with child_process([sys.executable, "-c", {CHILD!r}]) as child:
    print(flush=True)
    child.wait()"""


def assert_ended(processes):
    def running():
        try:
            return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        except psutil.NoSuchProcess:
            return running()

    deadline = time.monotonic() + 60
    while running() and time.monotonic() < deadline:
        time.sleep(0.02)
    survivors = running()
    for survivor in survivors:
        survivor.kill()
    assert survivors == []


def test_a_result_holds_the_status_and_both_streams_whatever_their_bytes():
    code = r"import os; os.write(1, b'caf\xe9'); os.write(2, b'oh'); os._exit(3)"
    done = run_child([sys.executable, "-c", code], encoding="utf-8")
    assert (done.returncode, done.stdout, done.stderr) == (3, "caf\ufffd", "oh")


def test_a_child_imports_what_we_do_but_nothing_from_the_current_folder(tmp_path, monkeypatch):
    for name in ("added/added", "asked/asked", "here/psutil"):
        (tmp_path / name).parent.mkdir(), (tmp_path / f"{name}.py").touch()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(sys, "path", ["", str(tmp_path / "here"), str(tmp_path / "added"), *sys.path])
    variables = os.environ | our_import_path({"PYTHONPATH": "../asked"})
    code = "import added, asked, helpers, psutil; psutil.Process()"
    assert run_child([sys.executable, "-P", "-c", code], env=variables, cwd=tmp_path).stderr == ""


def test_leaving_the_block_ends_the_child_and_all_that_it_started():
    before = set(psutil.Process().children())
    with (
        pytest.raises(KeyboardInterrupt),
        child_process([sys.executable, "-c", CHILD], stdout=subprocess.PIPE) as child,
    ):
        started = [psutil.Process(int(pid)) for pid in child.stdout.readline().split()]
        started += set(psutil.Process().children()) - before
        raise KeyboardInterrupt
    assert len(set(started)) == 3
    assert_ended(started)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM", "SIGKILL"])
def test_children_end_when_their_parents_whole_group_is_killed(name):
    options = {"env": os.environ | our_import_path(), "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", PARENT], **options) as parent:
        parent.stdout.readline(), parent.stdout.readline()  # The parent's line and the child's.
        descendants = psutil.Process(parent.pid).children(recursive=True)
        os.killpg(parent.pid, getattr(signal, name))
    assert len(descendants) == 3
    assert_ended(descendants)
