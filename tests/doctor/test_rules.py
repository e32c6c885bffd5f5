"""The judgement, on machines that are described and not real: most need hardware or Windows."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from helpers.doctor.diagnosis import Diagnosis
from helpers.doctor.libraries import find_copies, search_folders
from helpers.doctor.machine import Check, Library, Machine, Package
from helpers.doctor.probes.known_answers import expect
from helpers.doctor.redaction import without_user_names
from helpers.doctor.rules import judge

PROVIDERS = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
RTX = {"name": "TensorRT for RTX 1.6.1.120", "module": "tensorrt_rtx", "version": "1.6.1.120"}
FULL = {"name": "TensorRT 11.4.0", "module": "tensorrt", "version": "11.4.0"}
PACKAGES = [Package("onnxruntime-gpu", "1.32.0", "/site"), Package("tensorrt-rtx-cu13", "1.6.1.120", "/site")]


def works(**facts):
    return Check("works", facts)


def failed(error="RuntimeError: no", **details):
    return Check("failed", error=error, **details)


def workstation(*, packages=PACKAGES, libraries=(), settings=None, **changes):
    """A healthy machine with a GPU. Each change replaces a check, or with None removes it."""
    proofs = [
        "torch-cpu",
        "torch-cuda",
        "cublas",
        "cudnn",
        "ort-cpu",
        "ort-cuda",
        "tensorrt-build",
        "tensorrt-run",
    ]
    checks = {
        "driver": works(version="580.1", gpus=[{"name": "Card", "capability": "8.9"}]),
        "cuda": works(newest="13.0", capability="8.9"),
        "torch": works(version="2.13.0+cu130", cuda="13.0"),
        "ort": works(version="1.32.0", cuda="13.0", listed=PROVIDERS, tensorrt="10", folder="/site"),
        "tensorrt": works(**RTX),
        **{name: works() for name in proofs},
        **{name.replace("_", "-"): check for name, check in changes.items()},
    }
    checks = {name: check for name, check in checks.items() if check}
    return Machine("Linux", "Linux-6", "3.12.3", "python", settings or {}, packages, list(libraries), checks)


def on_windows(machine):
    return replace(machine, system="Windows", executable=r"C:\Users\A B\lab\python.exe")


def only_finding(machine, kind, severity):
    [finding] = judge(machine)
    assert (finding.kind, finding.severity) == (kind, severity)
    return finding


def test_a_healthy_workstation_has_no_findings():
    assert judge(workstation()) == []


def test_an_old_driver_is_the_one_cause_of_all_that_fails():
    old = works(newest="12.4", capability="8.9")
    machine = workstation(cuda=old, torch_cuda=failed(), ort_cuda=failed(), tensorrt_run=None)
    assert "580" in only_finding(machine, "driver-too-old", "problem").fix
    assert "nvidia.com/drivers" in only_finding(on_windows(machine), "driver-too-old", "problem").fix
    assert judge(workstation(cuda=old)) == []


def test_a_newer_minor_release_needs_no_newer_driver():
    machine = workstation(torch=works(version="2.13.0", cuda="13.2"), torch_cuda=failed())
    only_finding(machine, "failed", "problem")


@pytest.mark.parametrize(("ort", "card", "tag"), [("13.0", "8.9", "cu130"), ("12.8", "8.9", "cu129")])
def test_a_cpu_build_of_torch_gets_the_build_that_suits_ort_and_the_card(ort, card, tag):
    cuda, torch = works(newest="13.0", capability=card), works(version="2.13.0+cpu", cuda=None)
    ort = works(version="1.32.0", cuda=ort, listed=PROVIDERS)
    finding = judge(on_windows(workstation(cuda=cuda, torch=torch, ort=ort, torch_cuda=None)))[0]
    assert (finding.kind, finding.severity) == ("torch-cpu-build", "problem")
    assert finding.commands == (
        rf"& 'C:\Users\A B\lab\python.exe' -m pip install torch==2.13.0+{tag} "
        f"--index-url https://download.pytorch.org/whl/{tag}",
    )


def test_mixed_cuda_majors_are_a_problem_only_when_something_fails():
    torch = works(version="2.13.0+cu126", cuda="12.6")
    only_finding(workstation(torch=torch), "mixed-cuda", "warning")
    finding = only_finding(workstation(torch=torch, ort_cuda=failed()), "mixed-cuda", "problem")
    assert "torch==2.13.0+cu130" in finding.commands[0]


def test_an_engine_that_ran_outranks_the_table():
    hopper = works(newest="13.0", capability="9.0")
    only_finding(workstation(cuda=hopper), "tensorrt-card", "note")
    finding = only_finding(workstation(cuda=hopper, tensorrt_run=failed()), "tensorrt-card", "problem")
    assert finding.commands[-1] == "export TRTLAB_TENSORRT=full"


@pytest.mark.parametrize("driver", ["12.2", "13.0"])
@pytest.mark.parametrize(
    "torch", [works(version="2.13.0", cuda=cuda) for cuda in (None, "12.6", "13.0")], ids=str
)
def test_a_card_too_old_gets_one_note_and_no_advice_whatever_is_installed(driver, torch):
    no_kernels = failed("RuntimeError: no kernel image is available")
    pascal = works(newest=driver, capability="6.1")
    machine = workstation(
        cuda=pascal, torch=torch, torch_cuda=no_kernels, ort_cuda=failed(), tensorrt_run=None
    )
    finding = only_finding(machine, "gpu-too-old", "note")
    assert (finding.fix, finding.commands) == ("", ())


def test_a_failed_trial_is_shown_with_its_reason_and_the_way_to_retry():
    trial = {"reason": "Building crashed.", "retry": "python lab.py install"}
    tensorrt = works(**RTX, why="full TensorRT failed its trial", failed_trial=trial)
    machine = workstation(tensorrt=tensorrt)
    finding = only_finding(machine, "full-tensorrt-failed", "warning")
    assert "Building crashed." in finding.cause
    assert finding.commands == ("python lab.py install",)
    [row] = (line for line in Diagnosis(machine, []).as_text().splitlines() if "TensorRT in use" in line)
    assert RTX["name"] in row
    assert "failed its trial" in row

    both_fail = workstation(
        cuda=works(newest="13.0", capability="9.0"), tensorrt=tensorrt, tensorrt_run=failed()
    )
    assert judge(both_fail)[0].commands == ("export TRTLAB_TENSORRT=none",)


def test_turing_is_told_of_rtxs_limit_and_is_content_with_full_tensorrt():
    t4 = works(newest="13.0", capability="7.5")
    assert "tensorrt==10.16" in only_finding(workstation(cuda=t4), "tensorrt-turing", "warning").commands[0]
    assert judge(workstation(cuda=t4, tensorrt=works(**FULL))) == []


def test_orts_tensorrt_provider_wants_its_own_major():
    only_finding(workstation(ort_tensorrt=failed()), "ort-tensorrt-major", "note")
    machine = workstation(ort_tensorrt=failed(), packages=[*PACKAGES, Package("tensorrt", "11.4.0", "/site")])
    finding = only_finding(machine, "ort-tensorrt-major", "warning")
    assert finding.commands == ("python -m pip install 'tensorrt==10.*'",)


def test_a_cpu_wheel_of_ort_in_front_of_the_gpu_wheel():
    ort = works(version="1.30.0", listed=PROVIDERS[2:], folder="/front")
    cpu_wheel = Package("onnxruntime", "1.30.0", "/front")
    only_finding(
        workstation(ort=ort, ort_cuda=None, packages=[cpu_wheel, *PACKAGES]), "ort-shadowed", "problem"
    )
    only_finding(workstation(ort=ort, ort_cuda=None, packages=[cpu_wheel]), "ort-cpu-build", "warning")


def test_a_system_cudnn_in_front_of_torchs_own():
    libraries = [
        Library("cuDNN", "libcudnn.so.9", "/opt/cudnn", "LD_LIBRARY_PATH", ("PyTorch",)),
        Library("cuDNN", "libcudnn.so.9", "/my site/cudnn", "pip"),
    ]
    cudnn = failed("RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 19, 0)")
    machine = workstation(cudnn=cudnn, ort_cuda=failed(), libraries=libraries)
    [command] = only_finding(machine, "wrong-cudnn", "problem").commands
    assert command.startswith("export LD_LIBRARY_PATH='/my site/cudnn'")


def test_gcc_is_too_new_only_if_nvcc_fails_with_it():
    tools = {"nvcc": works(version="12.1"), "nvcc_host": works(name="gcc", version="13.2.0")}
    assert judge(workstation(**tools, nvcc_compile=works())) == []
    finding = only_finding(workstation(**tools, nvcc_compile=failed()), "gcc-too-new", "warning")
    assert "g++-12" in finding.commands[0]


def test_no_gpu_is_healthy_but_a_card_with_no_driver_is_pointed_out():
    assert "skip" in only_finding(workstation(cuda=works(), driver=works()), "no-gpu", "note").cause
    only_finding(workstation(cuda=works(), driver=works(), pci=works(cards=1)), "no-driver", "warning")


def test_tensorrt_that_is_absent_or_misnamed():
    absent = workstation(tensorrt=works(), tensorrt_build=None, tensorrt_run=None)
    only_finding(absent, "no-tensorrt", "warning")
    only_finding(replace(absent, system="Darwin"), "no-tensorrt", "note")
    misspelt = failed("TRTLAB_TENSORRT is auto, full, rtx or none, not 'ful'.", bad_input=True)
    assert "'ful'" in only_finding(workstation(tensorrt=misspelt), "bad-setting", "problem").cause


def test_a_probe_that_was_cut_short_is_not_called_healthy():
    machine = workstation(tensorrt_run=Check("cut short"))
    assert (
        Diagnosis(machine, judge(machine))
        .as_text()
        .endswith("Not all was checked: no problems so far, 1 warning.")
    )


@pytest.mark.parametrize("result", [[1, 2.5], [1, np.nan], [1], []])
def test_a_wrong_answer_is_no_proof(result):
    with pytest.raises(ArithmeticError):
        expect(np.array(result), [1, 2])


def lay_out(root, files):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_the_layout_recorded_from_nvidias_windows_wheels(tmp_path):
    wheels = json.loads(Path(__file__).with_name("windows_wheels.json").read_text())
    lay_out(tmp_path, [name for names in wheels.values() for name in names])
    copies = find_copies(search_folders("Windows", {}, [str(tmp_path)]))
    assert sorted((copy.family, copy.name) for copy in copies) == [
        ("CUDA runtime", "cudart64_12.dll"),
        ("CUDA runtime", "cudart64_13.dll"),
        ("TensorRT for RTX", "tensorrt_rtx_1_6.dll"),
        ("cuBLAS", "cublas64_13.dll"),
        ("cuDNN", "cudnn64_9.dll"),
    ]


def test_a_windows_layout_constructed_from_nvidias_documentation(tmp_path):
    toolkit = "NVIDIA GPU Computing Toolkit/CUDA"
    on_path = [f"{toolkit}/v12.9/bin/cudart64_12.dll", "TensorRT-10.16/bin/nvinfer_10.dll"]
    off_path = [f"{toolkit}/v13.0/bin/x64/cudart64_13.dll", "NVIDIA/CUDNN/v9.19/bin/13.0/cudnn64_9.dll"]
    lay_out(tmp_path, on_path + off_path)
    path = "".join(f'"{(tmp_path / name).parent}";' for name in on_path)
    copies = find_copies(search_folders("Windows", {"PATH": path, "PROGRAMFILES": str(tmp_path)}, []))
    assert [Path(copy.folder, copy.name) for copy in copies] == [tmp_path / n for n in on_path + off_path]
    assert [copy.found_through for copy in copies] == ["PATH", "PATH", "default folder", "default folder"]

    log = 'Error loading "onnxruntime_providers_cuda.dll" which depends on "cudnn64_9.dll" which is missing.'
    machine = on_windows(workstation(ort_cuda=failed(log=log), libraries=copies[2:]))
    [command] = only_finding(machine, "missing-library", "problem").commands
    assert command == f"$env:PATH = '{copies[3].folder};' + $env:PATH"


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("/data/homes/learner/lab/x.so: cannot open", "~/lab/x.so: cannot open"),
        ("/usr/lib:/home/another/lib:/home/third", "/usr/lib:/home/USER/lib:/home/USER"),
        (r"'C:\\Users\\Two Words\\lab' is gone", r"'C:\\Users\\USER\\lab' is gone"),
        ("/mnt/c/Users/用户/lab", "/mnt/c/Users/USER/lab"),
        ("/scratch/env_of_learner/lib", "/scratch/env_of_USER/lib"),
        ("a learner and /opt/learners", "a learner and /opt/learners"),
    ],
)
@pytest.mark.skipif(os.name == "nt", reason="sets HOME")
def test_json_leaves_out_user_names(monkeypatch, text, redacted):
    monkeypatch.setenv("HOME", "/data/homes/learner")
    monkeypatch.setenv("LOGNAME", "learner")
    assert without_user_names({"key": (text, 1)}) == {"key": [redacted, 1]}
    report = json.loads(Diagnosis(workstation(settings={"PYTHONPATH": text}), []).as_json())
    assert report["machine"]["settings"] == {"PYTHONPATH": redacted}


def test_a_librarys_error_stays_text_in_a_notebook():
    machine = workstation(ort_cpu=failed("<script>alert(1)</script>"))
    html = Diagnosis(machine, judge(machine))._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
