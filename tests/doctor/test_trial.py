"""The trial that the launcher gives full TensorRT. A stand-in module plays each way of failing."""

import os
import subprocess
import sys

import pytest

from helpers.base.gpu import gpu_usable
from helpers.doctor import examination
from helpers.doctor.trial import why_tensorrt_fails


def run_trial(**variables):
    command = [sys.executable, "-m", "helpers.doctor.trial"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, done.stdout


@pytest.mark.gpu
def test_a_tensorrt_that_builds_and_runs_passes():
    assert run_trial(TRTLAB_TENSORRT="rtx") == (0, "")


@pytest.mark.slow
@pytest.mark.tensorrt
@pytest.mark.skipif(gpu_usable(), reason="needs a machine with no GPU")
def test_building_alone_is_not_enough():
    status, reason = run_trial(TRTLAB_TENSORRT="rtx")
    assert status == 1
    assert reason.startswith("Running an engine needs an NVIDIA GPU, and ")
    assert "None" not in reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("raise ImportError('libnvinfer.so.10 is gone')", "failed: ImportError: libnvinfer.so.10 is gone"),
        ("import os; os.write(2, b'last words'); os._exit(3)", "crashed: exit status 3\nlast words"),
    ],
)
def test_a_failure_or_a_crash_is_told_in_words(tmp_path, source, reason):
    (tmp_path / "tensorrt.py").write_text(source)
    told = why_tensorrt_fails(os.environ | {"PYTHONPATH": str(tmp_path), "TRTLAB_TENSORRT": "full"})
    assert told.startswith("Importing TensorRT")
    assert told.endswith(reason)


@pytest.mark.parametrize(
    ("installed", "timeout", "limits"), [(True, None, (14, 286)), (False, None, (14, 0)), (True, 20, (20, 0))]
)
def test_the_doctor_allows_full_tensorrt_more_time_unless_given_a_limit(
    monkeypatch, installed, timeout, limits
):
    given = []
    monkeypatch.setattr(examination.importlib.util, "find_spec", lambda name: installed)
    monkeypatch.setattr(examination, "run_probes", lambda *arguments: given.append(arguments[2:]) or {})
    examination.examine(timeout=timeout)
    assert given == [limits]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "status"),
    [("end = time.time() + 4\nwhile time.time() < end: pass", "failed"), ("time.sleep(600)", "hung")],
)
def test_overtime_lets_slow_work_end_and_does_not_wait_for_a_hang(tmp_path, work, status):
    (tmp_path / "av.py").write_text(f"import time\n{work}\nraise ImportError('It got to the end.')")
    machine = examination.observe(("video",), os.environ | {"PYTHONPATH": str(tmp_path)}, 2, overtime=1000)
    assert machine.checks["video"].status == status
