import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from helpers.sessions.cpp import build_program, toolchain_found
from helpers.sessions.tensorrt_provider import PROVIDER, tensorrt_provider_installed

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not toolchain_found(), reason="needs CMake, a compiler and ONNX Runtime's headers"),
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return cache(
        lambda package: build_program(tmp_path_factory.mktemp("build"), package / "cpp", "run_model")
    )


@pytest.mark.parametrize("package", ["odd", "split"])
def test_it_gives_the_known_outputs(request, package, program, selftest):
    folder = request.getfixturevalue(package)
    status, output = selftest(folder, "--cpp", program(folder))
    assert status == 0 and "C++ on ort-cpu gives the known outputs" in output, output


def test_it_fails_with_a_wrong_model(odd, program, copy, change_weight, selftest):
    change_weight(folder := copy(odd), "model.onnx", lambda weight: -weight)
    status, output = selftest(folder, "--cpp", program(odd))
    assert status == 1 and "C++ on ort-cpu, on known input 0" in output


def test_bad_input_gets_a_message_and_no_output_is_replaced(split, program, models, tmp_path):
    for name, array in {"x": models.x, "wide": models.x.astype(float), "columns": models.x.T}.items():
        np.save(tmp_path / name, array)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    variables = {name: value for name, value in os.environ.items() if name != "TENSORRT_PROVIDER"}

    def run(backend, *inputs):
        command = [program(split), split, backend, "out", *inputs]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        return done.returncode, done.stderr

    for arguments, message in {
        ("ort-cpu",): "Usage",
        ("ort-cpu", "absent.npy"): "cannot be read",
        ("ort-cpu", "cut.npy"): "not as long as its shape says",
        ("ort-cpu", "columns.npy"): "in C order",
        ("ort-cpu", "wide.npy"): "tensor(double)",
        ("cuda", "x.npy"): "does not run on cuda",
        ("tensorrt", "x.npy"): "Set TENSORRT_PROVIDER",
    }.items():
        status, errors = run(*arguments)
        assert (status, message in errors, (tmp_path / "out").exists()) == (2, True, False), errors
    assert run("ort-cpu", "x.npy") == (0, "")
    first = (tmp_path / "out/output_0.npy").read_bytes()
    assert run("ort-cpu", "x.npy")[0] == 2
    assert (tmp_path / "out/output_0.npy").read_bytes() == first


@pytest.mark.gpu
@pytest.mark.skipif(not tensorrt_provider_installed(), reason="needs the extra ort-tensorrt")
@pytest.mark.parametrize("package", ["classifier", "split"])
def test_the_readme_s_commands_run_tensorrt_as_a_provider(request, package, copy):
    folder = copy(request.getfixturevalue(package))
    (commands,) = re.findall(
        r"pip install .* cpp/requirements-gpu.txt\n([^`]+)", (folder / "README.md").read_text()
    )
    # Importing the provider adds to the loader's path, which a colleague's shell does not have.
    paths = [path for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if PROVIDER not in path]
    variables = os.environ | {
        "LD_LIBRARY_PATH": ":".join(paths),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    done = subprocess.run(["sh", "-ec", commands], cwd=folder, env=variables, capture_output=True, text=True)
    assert "C++ on tensorrt gives the known outputs" in done.stdout and not done.returncode, done
