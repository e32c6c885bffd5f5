"""Install the project as its users do, away from the checkout. The dependencies are borrowed, not fetched."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
USES_THE_ASSETS = """
from pathlib import Path

import helpers
from helpers import assets

assert Path(helpers.__file__).resolve().is_relative_to(Path(prefix).resolve()), helpers.__file__
for asset in (assets.DEMO_VIDEO, assets.PERSON_WEIGHTS, assets.MNIST_DIGITS, assets.DIGIT_WEIGHTS):
    assert asset.stat().st_size > 100_000, asset
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tracked(*folders):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")
    return run("git", "ls-files", *folders, cwd=ROOT).splitlines()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT, cwd=folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def install(requirement, prefix):
    """Return the `trtlab` command of a new environment that holds the requirement."""
    venv.create(prefix, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": prefix, "platbase": prefix})
    # A folder named in a .pth file has its own .pth files ignored, so the checkout stays out of sight.
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = shutil.which("python", path=paths["scripts"])
    run(
        python,
        "-m",
        "pip",
        "install",
        *OFFLINE,
        "--no-compile",
        "--ignore-installed",
        requirement,
        cwd=prefix,
    )
    return shutil.which("trtlab", path=paths["scripts"])


def contents(folder):
    """Python does without its bytecode where it cannot write it."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package_and_no_leftovers(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {*tracked("helpers", "trtlab.py"), *(f"helpers/{name}" for name in tracked("notebooks"))} <= names
    [kernel_settings] = [name for name in names - {"trtlab.py"} if not name.startswith("helpers/")]
    assert kernel_settings.endswith(".data/data/etc/ipython/startup/trtlab_restarted.py")
    assert not [name for name in names if "/outputs/" in name or "/." in name or name.endswith(".pyc")]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_start_and_run_work_from_any_folder(source, request, tmp_path):
    if source == "git":
        tracked()
    requirement = request.getfixturevalue("wheel") if source == "wheel" else f"git+{ROOT.as_uri()}"
    trtlab = install(requirement, tmp_path / "environment")
    desk = tmp_path / "my desk"
    desk.mkdir()
    [package] = (tmp_path / "environment").glob("**/site-packages/helpers")
    installed = contents(package)

    run(trtlab, "start", "book", "--no-open", cwd=desk)
    assert len(list(desk.glob("book/[0-9][0-9]_*.ipynb"))) == 20

    parameters = nbformat.v4.new_code_cell("prefix = None", metadata={"tags": ["parameters"]})
    notebook = nbformat.v4.new_notebook(cells=[parameters, nbformat.v4.new_code_cell(USES_THE_ASSETS)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(notebook, desk / "assets.ipynb")
    run(trtlab, "run", "assets.ipynb", "--out", "assets", "-p", "prefix", tmp_path / "environment", cwd=desk)
    assert json.loads((desk / "assets/record.json").read_bytes())

    if source == "wheel":  # Both hold the same files, so one lesson is run once.
        lesson = "book/02_first_engine_mnist.ipynb", "-p", "training_steps", "200"
        run(trtlab, "run", *lesson, "--out", "results", cwd=desk)
        executed = nbformat.read(desk / "results/02_first_engine_mnist.ipynb", as_version=4)
        assert "&&&& PASSED" in str([cell.get("outputs") for cell in executed.cells])
    assert contents(package) == installed, "a read-only install would have failed"
