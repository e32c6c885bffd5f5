"""The extension, in a real kernel."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from IPython.core.application import ENV_CONFIG_DIRS
from jupyter_client.manager import start_new_kernel

ROOT = Path(__file__).parents[3]
SETTINGS = "helpers/assets/ipython_kernel_config.json"


@pytest.fixture
def run(tmp_path):
    """Run a cell in a new kernel that has our settings; return the contents of its outputs."""
    (profile := tmp_path / "profile_default").mkdir()
    shutil.copy(ROOT / SETTINGS, profile)
    manager, client = start_new_kernel(env=os.environ | {"IPYTHONDIR": str(tmp_path)})

    def run(code):
        messages = []
        client.execute_interactive(code, output_hook=messages.append, allow_stdin=False, stop_on_error=False)
        return [m["content"] for m in messages if m["msg_type"] not in ("status", "execute_input")]

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_the_install_puts_our_settings_where_every_kernel_reads_them():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]["targets"][
        "wheel"
    ]
    assert str(Path(sys.prefix, wheel["shared-data"][SETTINGS]).parent) in ENV_CONFIG_DIRS


@pytest.mark.slow
def test_a_kernel_from_its_restart_on(run):
    for _ in range(2):
        assert "Run All Above" in str(run("%needs gpu Step\nran = True"))
    assert "NameError" in str(run("ran"))
    assert [run("%load_ext helpers.book") for _ in range(2)] == [[], []]
    assert "first line" in str(run("pass\n%needs gpu Step"))

    [error] = run("from helpers.errors import InputError\nraise InputError('Try \\x60this\\x60.')")
    assert (error["ename"], error["evalue"]) == ("InputError", "Try `this`.")
    assert "Try \x1b[1mthis\x1b[22m." in error["traceback"][-1]
