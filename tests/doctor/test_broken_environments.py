"""The real probes, in environments that each test breaks in a folder of its own."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from helpers.doctor.examination import observe
from helpers.doctor.rules import judge

linux_with_gcc = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc")
without_cuda = pytest.mark.skipif(bool(torch.version.cuda), reason="PyTorch's CUDA libraries would be found")


def diagnose(*probes, timeout=300, **variables):
    machine = observe(probes, {**os.environ, **{k: str(v) for k, v in variables.items()}}, timeout)
    return machine, {finding.kind: finding for finding in judge(machine)}


def record_wheel(folder, name, version):
    record = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def installed_folder(module):
    spec = importlib.util.find_spec(module) or pytest.skip(f"needs {module}")
    return Path(spec.origin).parent


def compile_library(source, *outputs):
    for output in outputs:
        output.parent.mkdir(exist_ok=True)
        subprocess.run(["gcc", "-shared", "-fPIC", "-xc", source, "-o", output], check=True)


@pytest.fixture(scope="module")
def driver_double(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("driver_double.c")
    compile_library(source, folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")
    return folder


@pytest.mark.slow
def test_this_machine_is_healthy_and_each_part_computed(trtlab):
    status, output, errors = trtlab("doctor", "--json", "--timeout", 300)
    report = json.loads(output)
    assert (status, errors, report["healthy"]) == (0, "", True), report["findings"]
    checks = report["machine"]["checks"]
    assert {checks[name]["status"] for name in ("torch-cpu", "ort-cpu", "tensorrt", "video")} == {"works"}
    assert "libx264" in checks["video"]["facts"]["encoders"]


@pytest.mark.gpu
def test_each_part_computes_on_the_gpu(trtlab):
    status, output, _ = trtlab("doctor", "--json", "--timeout", 300)
    machine = json.loads(output)["machine"]
    assert status == 0, output
    for name in ("driver", "cuda", "torch-cuda", "cublas", "cudnn", "ort-cuda", "tensorrt-run"):
        assert machine["checks"][name]["status"] == "works", output
    assert machine["checks"]["cuda"]["facts"]["capability"] == "{}.{}".format(
        *torch.cuda.get_device_capability()
    )
    in_use = {copy["family"] for copy in machine["libraries"] if "PyTorch" in copy["loaded_by"]}
    assert in_use >= {"CUDA runtime", "cuBLAS", "cuDNN"}


@pytest.mark.slow
def test_the_command_reports_when_no_library_can_be_imported(tmp_path):
    for module in ("torch", "onnxruntime", "onnx", "numpy", "tensorrt_rtx", "av"):
        (tmp_path / f"{module}.py").write_text(f"raise ImportError('{module} is damaged')")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "helpers", "doctor", "--timeout", "300"]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    for module in ("torch", "onnxruntime", "av"):
        assert done.stdout.count(f"ImportError: {module} is damaged") == 1
    assert "Not healthy: 3 problems" in done.stdout


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf"])
def test_a_senseless_time_limit_is_bad_input(trtlab, seconds):
    status, output, errors = trtlab("doctor", f"--timeout={seconds}")
    assert (status, output) == (2, "")
    assert "time limit" in errors


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="uses LD_LIBRARY_PATH")
def test_a_missing_library_is_named_and_the_command_fixes_it(tmp_path):
    installed_folder("tensorrt_rtx_libs")
    # Nothing loads the libraries for the bindings now, as after installing from a tar file.
    (tmp_path / "tensorrt_rtx_libs.py").touch()
    broken = {"PYTHONPATH": str(tmp_path), "TRTLAB_TENSORRT": "rtx"}
    _, findings = diagnose("installed", "engine", **broken)
    finding = findings["missing-library"]
    assert finding.severity == "problem"
    assert "libtensorrt_rtx.so.1" in finding.cause

    def imports_after(command):
        script = f'{command}; "$0" -c "import tensorrt_rtx"'
        shell = ["sh", "-c", script, sys.executable]
        return subprocess.run(shell, env={**os.environ, **broken}, capture_output=True).returncode == 0

    assert (imports_after("true"), imports_after(finding.commands[0])) == (False, True)


@pytest.mark.slow
def test_two_ort_wheels_in_one_folder_are_a_problem(tmp_path):
    (tmp_path / "onnxruntime").symlink_to(installed_folder("onnxruntime"))
    record_wheel(tmp_path, "onnxruntime", "1.30.0")
    record_wheel(tmp_path, "onnxruntime-gpu", "1.32.0")
    finding = diagnose("installed", "ort", PYTHONPATH=tmp_path)[1]["two-ort-wheels"]
    assert finding.severity == "problem"
    assert finding.commands[0].endswith("uninstall -y onnxruntime onnxruntime-gpu")
    assert finding.commands[1].endswith("install onnxruntime-gpu==1.32.0")


def test_a_cpu_wheel_behind_the_gpu_wheel_is_harmless(tmp_path):
    real = installed_folder("onnxruntime")
    record_wheel(tmp_path / "behind", "onnxruntime", "1.30.0")
    path = os.pathsep.join(map(str, [real.parent, tmp_path / "behind"]))
    machine, findings = diagnose("installed", "ort", PYTHONPATH=path)
    assert machine.works("ort-cpu")
    assert "1.30.0" in [package.version for package in machine.packages]
    assert [finding for finding in findings.values() if finding.severity != "note"] == []


@pytest.mark.slow
def test_a_misspelt_choice_of_tensorrt_is_a_bad_setting():
    finding = diagnose("engine", TRTLAB_TENSORRT="ful")[1]["bad-setting"]
    assert "'ful'" in finding.cause and "InputError" not in finding.cause


@pytest.mark.parametrize(("module", "kind"), [("absent", "missing-package"), ("json.absent", "failed")])
def test_a_missing_package_is_told_from_a_damaged_one(tmp_path, module, kind):
    (tmp_path / "av.py").write_text(f"import {module}")
    assert list(diagnose("video", PYTHONPATH=tmp_path)[1]) == [kind]


def test_a_crash_is_a_finding_with_what_was_printed(tmp_path):
    (tmp_path / "av.py").write_text("import os\nos.write(2, b'last \\xff words')\nos._exit(3)")
    machine, findings = diagnose("video", PYTHONPATH=tmp_path)
    assert (findings["crashed"].severity, machine.checks["video"].error) == ("problem", "exit status 3")
    assert "last \ufffd words" in machine.checks["video"].log


@pytest.mark.skipif(sys.platform != "linux", reason="names a signal")
def test_a_segmentation_fault_keeps_the_checks_before_it(tmp_path):
    source = "import ctypes, types\n__version__ = '2.0'\nversion = types.SimpleNamespace(cuda=None)\n"
    (tmp_path / "torch.py").write_text(source + "def tensor(*a, **k): ctypes.string_at(0)")
    machine, findings = diagnose("pytorch", PYTHONPATH=tmp_path)
    assert machine.fact("torch", "version") == "2.0"
    assert "PyTorch on the CPU crashed: Segmentation fault" in findings["crashed"].cause


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "kind", "severity"),
    [("import time; time.sleep(600)", "hung", "problem"), ("while True: pass", "cut-short", "warning")],
)
def test_a_late_probe_is_stopped_and_a_hang_is_told_from_slow_work(tmp_path, code, kind, severity):
    (tmp_path / "av.py").write_text(code)
    before = set(psutil.Process().children())
    assert diagnose("video", timeout=5, PYTHONPATH=tmp_path)[1][kind].severity == severity
    assert [c for c in set(psutil.Process().children()) - before if c.status() != psutil.STATUS_ZOMBIE] == []


@linux_with_gcc
def test_of_two_copies_the_first_on_the_path_is_the_one_that_loads(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    compile_library(os.devnull, first / "libcudnn.so.7.6.5", second / "libcudnn.so.7")
    (first / "libcudnn.so.7").symlink_to("libcudnn.so.7.6.5")
    machine, _ = diagnose("installed", LD_LIBRARY_PATH=f"{first}:{tmp_path / 'gone'}:{second}")
    copies = [(c.folder, c.loaded_by) for c in machine.libraries if c.name.startswith("libcudnn.so.7")]
    assert copies == [(str(first), ("a C++ program",)), (str(second), ())]


@linux_with_gcc
@pytest.mark.parametrize(
    ("variables", "kinds"),
    [
        ({}, []),
        ({"DOUBLE_CUINIT": 100, "CUDA_VISIBLE_DEVICES": "-1"}, ["gpu-hidden"]),
        ({"DOUBLE_CUINIT": 803, "DOUBLE_NVMLINIT": 18}, ["driver-mismatch"]),
        ({"DOUBLE_CUINIT": 803}, ["driver-mismatch"]),
        ({"DOUBLE_CUINIT": 999, "DOUBLE_NVMLINIT": 18}, ["driver-mismatch"]),
        ({"DOUBLE_CUINIT": 34}, ["driver-stub"]),
        ({"DOUBLE_CUINIT": 999}, ["driver-failed"]),
    ],
)
def test_what_the_driver_answers_is_understood(driver_double, variables, kinds):
    assert list(diagnose("driver", LD_LIBRARY_PATH=driver_double, **variables)[1]) == kinds


@pytest.mark.slow
@linux_with_gcc
@without_cuda
def test_ort_falling_back_to_the_cpu_is_caught_with_the_library_it_lacked(driver_double):
    if not any(installed_folder("onnxruntime").glob("capi/*providers_cuda*")):
        pytest.skip("needs onnxruntime-gpu")
    machine, findings = diagnose("driver", "installed", "ort", LD_LIBRARY_PATH=driver_double)
    if "libcublasLt" not in machine.checks["ort-cuda"].log and any(
        c.family == "cuBLAS" for c in machine.libraries
    ):
        pytest.skip("cuBLAS is installed")
    assert machine.fact("driver", "gpus") == [{"name": "Test card", "capability": "8.6"}]
    assert (machine.capability, machine.fact("cuda", "newest")) == ("8.6", "13.0")
    assert "libcublasLt.so.13" in findings["missing-library"].cause
    assert "nvidia-cublas" in findings["missing-library"].commands[0]
    assert "needs full TensorRT 10" in findings["ort-tensorrt-major"].cause


@linux_with_gcc
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_real_nvcc_refuses_a_gcc_from_the_future(tmp_path):
    gcc = tmp_path / "gcc"
    gcc.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo "gcc (GCC) 99.1.0, Free Software Foundation"\n'
        f'exec {shutil.which("gcc")} -U__GNUC__ -D__GNUC__=99 "$@"\n'
    )
    gcc.chmod(0o755)
    finding = diagnose("toolchain", PATH=f"{tmp_path}:{os.environ['PATH']}")[1]["gcc-too-new"]
    assert "gcc 99.1.0" in finding.cause


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_colours_that_jupyter_forces_do_not_spoil_a_proof():
    machine, _ = diagnose("toolchain", CLICOLOR_FORCE=1, FORCE_COLOR=1)
    assert machine.works("cmake-run")
