"""lab.py on a described machine. pip, venv and the driver are doubles, so nothing is installed."""

import importlib.util
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from helpers.base import tensorrt_trial

ROOT = Path(__file__).parents[2]


@pytest.fixture
def lab():
    spec = importlib.util.spec_from_file_location("lab", ROOT / "lab.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def machine(lab, tmp_path, monkeypatch):
    """A PC with no driver. A command fails if it holds the word `failing`."""
    machine = SimpleNamespace(driver=False, gpu=lab.Gpu((8, 9), 13), failing=None, commands=[], venvs=0)
    lab.ROOT, lab.VENV, lab.SCRIPTS = tmp_path, tmp_path / ".venv", tmp_path / ".venv" / "bin"
    lab.PYTHON = str(lab.SCRIPTS / "python")
    for name in ("requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)

    def create(folder, **options):
        machine.venvs += 1
        lab.SCRIPTS.mkdir(parents=True, exist_ok=True)
        for name in ("python", "pip"):
            (lab.SCRIPTS / name).touch()

    def call(command, **options):
        machine.commands.append(command)
        if "helpers.doctor.trial" in command:
            assert options["env"]["TRTLAB_TENSORRT"] == "full"
            options["stdout"].write("Building crashed." if machine.failing in command else "")
        return 3 if machine.failing in command else 0

    def describe(system="Linux", processor="x86_64", version="2.39", kernel="6.8.0-generic", python=""):
        lab.platform = SimpleNamespace(
            system=lambda: system,
            machine=lambda: processor,
            release=lambda: kernel,
            mac_ver=lambda: (version,),
            libc_ver=lambda: ("glibc", version) if system == "Linux" and version else ("", ""),
        )
        lab.sysconfig = SimpleNamespace(get_platform=lambda: python)

    describe()
    lab.venv, lab.subprocess = SimpleNamespace(create=create), SimpleNamespace(call=call)
    lab.hand_over = call
    lab.has_nvidia_driver = lambda: machine.driver
    lab.first_gpu = lambda: machine.gpu if machine.driver else None
    monkeypatch.setenv("PATH", "")  # main() changes it, and monkeypatch puts it back.
    monkeypatch.delenv("TRTLAB_TENSORRT", raising=False)
    monkeypatch.setattr(tensorrt_trial, "RECORD", lab.VENV / tensorrt_trial.RECORD.name)
    machine.describe = describe
    machine.installed = lambda: [command[-1] for command in machine.commands if "pip" in command]
    machine.trials = lambda: sum("helpers.doctor.trial" in command for command in machine.commands)
    return machine
