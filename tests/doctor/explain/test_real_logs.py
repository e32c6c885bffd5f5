"""Errors and healthy logs that the installed tools really give."""

import subprocess
import sys

import onnx
import pytest
import torch

from helpers.book import machine_has
from helpers.doctor.explain import explain
from helpers.engines import build_plan, transcript
from helpers.errors import LabError
from helpers.graphs import export_onnx
from helpers.graphs.io.loading import load_model
from helpers.sessions import SessionRunner

RELU = "g (float[2, 3] x) => (float[2, 3] y) { y = Relu(x) }"


def first_kind(action, *arguments):
    with pytest.raises(LabError) as caught:
        action(*arguments)
    return explain(caught.value).findings[0].kind


def errors_in(log):
    explanation = explain(log)
    errors = [finding for finding in explanation.findings if finding.severity == "error"]
    assert errors or explanation.unknown is None
    return errors


@pytest.mark.parametrize(
    ("inputs", "kind"),
    [
        ({"x": torch.zeros(2, 3).double()}, "ort-input-dtype"),
        ({"x": torch.zeros(3)}, "ort-input-shape"),
        ({"x": torch.zeros(2, 4)}, "ort-input-shape"),
        ({"image": torch.zeros(2, 3)}, "ort-input-name"),
    ],
)
def test_a_session_given_the_wrong_input(graph, inputs, kind):
    assert first_kind(SessionRunner(graph(RELU)), inputs) == kind


def test_a_model_that_is_too_new_or_cut_short(graph, tmp_path):
    newer_format, newer_opset = graph(RELU), graph(RELU)
    newer_format.ir_version = newer_opset.opset_import[0].version = 99
    assert first_kind(SessionRunner, newer_format) == "onnx-version-too-new"
    assert first_kind(SessionRunner, newer_opset) == "onnx-version-too-new"
    (tmp_path / "half.onnx").write_bytes(graph(RELU).SerializeToString()[:30])
    assert first_kind(load_model, tmp_path / "half.onnx") == "onnx-file-unreadable"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("g (float[2] x, double[2] w) => (float[2] y) { y = Add(x, w) }", "onnx-type-mismatch"),
        ("g (float[2] x, float[3] w) => (float[2] y) { y = Add(x, w) }", "onnx-shapes-inconsistent"),
        ("g (float[2] x) => (float[2] y) { y = Add(x, absent) }", "onnx-graph-invalid"),
        ("g (float[2] x) => (float[2] y) { y = custom.Swirl(x) }", "ort-foreign-op"),
        ("g (double[1, 1, 2] x) => (double[1, 1, 3] y) { y = ConvTranspose(x, x) }", "ort-no-kernel"),
    ],
)
def test_a_model_that_a_session_refuses(graph, text, kind):
    assert first_kind(SessionRunner, graph(text)) == kind


@pytest.mark.parametrize(
    ("node", "kind"),
    [
        ("MatMul(x, x)", "ort-shapes-clash"),
        ("Reshape(x, sizes)", "ort-reshape-failed"),
        ("Gather(x, sizes)", "ort-index-out-of-range"),
    ],
)
def test_a_node_that_fails_as_it_runs(graph, node, kind):
    model = graph(f"g (float[N, M] x) => (float[A, B] y) <int64[2] sizes = {{1, 5}}> {{ y = {node} }}")
    assert first_kind(SessionRunner(model), {"x": torch.zeros(2, 3)}) == kind


def test_an_operator_that_does_not_export():
    class Eigenvalues(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x)

    assert first_kind(export_onnx, Eigenvalues(), {"x": torch.eye(3)}, ["y"]) == "torch-export-unsupported-op"


@pytest.mark.tensorrt
@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("g (float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }", "no-optimization-profile"),
        ("g (float[3, 3] x) => (float y) { y = Det(x) }", "unsupported-onnx-op"),
        ("g (float[3] x) => (float[3] y) { y = custom.Swirl(x) }", "unsupported-onnx-op"),
    ],
)
def test_a_build_that_fails(graph, text, kind):
    assert first_kind(build_plan, graph(text)) == kind


@pytest.mark.tensorrt
@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("g (float[2] x, float[3] w) => (float[2] y) { y = Add(x, w) }", "trt-shapes-clash"),
        ("g (float[2] x, float16[2] w) => (float[2] y) { y = Add(x, w) }", "trt-type-unsupported"),
    ],
)
def test_the_driver_is_not_blamed_for_a_parser_s_refusal(graph, text, kind):
    with pytest.raises(LabError) as caught:
        build_plan(graph(text))
    kinds = [finding.kind for finding in errors_in(caught.value)]
    assert kinds[0] == kind
    assert not any("driver" in name for name in kinds)


@pytest.mark.tensorrt
def test_a_verbose_build_is_healthy(graph):
    with transcript() as messages:
        build_plan(graph(RELU))
    assert len(messages) > 10
    assert errors_in("\n".join(message.text for message in messages)) == []


def test_a_verbose_session_is_healthy(graph, tmp_path):
    onnx.save(graph(RELU), tmp_path / "relu.onnx")
    program = (
        "import onnxruntime as ort; options = ort.SessionOptions(); options.log_severity_level = 0;"
        "ort.InferenceSession('relu.onnx', options, providers=['CPUExecutionProvider'])"
    )
    log = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=True
    ).stderr
    assert len(log) > 1000
    assert errors_in(log) == []


@pytest.mark.skipif(not machine_has("compiler"), reason="needs CMake and a C++ compiler")
def test_what_a_compiler_and_a_linker_say(tmp_path):
    def build(source, libraries=""):
        (tmp_path / "main.cpp").write_text(f"{source}\nint main() {{}}")
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.16)\nproject(demo CXX)\nadd_executable(demo main.cpp)\n"
            f"target_link_libraries(demo PRIVATE {libraries})"
        )
        commands = (["cmake", "-B", "build"], ["cmake", "--build", "build", "--clean-first", "--verbose"])
        runs = [subprocess.run(command, cwd=tmp_path, capture_output=True) for command in commands]
        return [finding.kind for finding in errors_in(b"".join(run.stdout + run.stderr for run in runs))]

    assert build("") == []
    assert build("#include <NvInferAbsent.h>") == ["missing-header"]
    assert build("", "nvinfer_absent") == ["link-library-not-found"]
