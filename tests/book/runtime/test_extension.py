"""The extension, in a real kernel."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from IPython.core.application import ENV_CONFIG_DIRS
from jupyter_client.manager import start_new_kernel

from helpers.base.cuda_start import visible_gpus

ROOT = Path(__file__).parents[3]
STARTUP = "helpers/book/restarted.py"


@pytest.fixture
def run(tmp_path):
    """Run a cell in a new kernel that has our startup file; return the contents of its outputs."""
    (startup := tmp_path / "profile_default/startup").mkdir(parents=True)
    shutil.copy(ROOT / STARTUP, startup)
    variables = {"IPYTHONDIR": str(tmp_path), "JPY_SESSION_NAME": "lessons/open.ipynb"}
    manager, client = start_new_kernel(env=os.environ | variables, cwd=tmp_path)

    def run(code):
        messages = []
        client.execute_interactive(code, output_hook=messages.append, allow_stdin=False, stop_on_error=False)
        return [m["content"] for m in messages if m["msg_type"] not in ("status", "execute_input")]

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_the_install_puts_our_startup_file_where_every_kernel_reads_it():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]["targets"][
        "wheel"
    ]
    assert str(Path(sys.prefix, wheel["shared-data"][STARTUP]).parents[1]) in ENV_CONFIG_DIRS


@pytest.mark.slow
def test_a_kernel_from_its_restart_on(run, notebook):
    assert "Run All Above" in str(run("len(digits)"))  # As where the front end names no file.
    notebook("open", "import numpy\ndigits = []", "len(digits)")
    assert "Run All Above" not in str(run("len(digits)"))
    notebook("open", "%load_ext helpers.book\ndigits = []", "len(digits)", "len(digts)")
    assert "does not know `digits`" in str(run("len(digits)"))
    assert "Run All Above" not in str(run("len(digts)"))
    assert (
        run("import sys\nassert 'helpers' not in sys.modules and 'load_ipython_extension' not in dir()") == []
    )

    for _ in range(2):
        assert "Run All Above" in str(run("%needs gpu Step\nran = True"))
    assert "NameError" in str(run("ran"))
    assert [run("%load_ext helpers.book") for _ in range(2)] == [[], []]
    assert "first line" in str(run("pass\n%needs gpu Step"))

    [error] = run("from helpers.errors import InputError\nraise InputError('Try \\x60this\\x60.')")
    assert (error["ename"], error["evalue"]) == ("InputError", "Try `this`.")
    assert error["traceback"] == ["\x1b[31mInputError\x1b[39m: Try \x1b[1mthis\x1b[22m."]
    assert len(run("1 / 0")[0]["traceback"]) > 1
    assert "Run All Above" in str(run("len(digits)"))


@pytest.mark.slow
def test_the_first_cell_leaves_the_garbage_collector_on_and_starts_what_its_workers_need(run):
    run("import gc, psutil\nthresholds = gc.get_threshold()")
    assert run("%load_ext helpers.book\nif False: import helpers.checking") == []
    assert run("assert gc.isenabled() and gc.get_threshold() == thresholds and gc.get_freeze_count()") == []
    assert run("frozen = gc.get_freeze_count()\nlater = [[] for _ in range(1000)]") == []
    assert run("%load_ext helpers.book") == run("assert gc.get_freeze_count() <= frozen") == []
    [printed] = run("print([child.cmdline() for child in psutil.Process().children()], end='')")
    assert ("helpers.workflow.candidate" in printed["text"]) == (
        sys.platform == "linux" and not visible_gpus()
    )
