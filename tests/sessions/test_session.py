from unittest.mock import MagicMock

import onnxruntime as ort
import pytest
import torch

from helpers.errors import InputError, LabError, UnavailableError
from helpers.sessions import SessionRunner, create_session

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
MIXED = """
mixed (float[N, 3] x, int64[N, 3] k, bool[N, 3] keep) => (float[N, 3] y, int64[N, 3] twice, bool[N, 3] drop) {
    negative = Neg(x)
    y = Where(keep, x, negative)
    twice = Add(k, k)
    drop = Not(keep)
}"""


def mixed_inputs(rows):
    k = torch.arange(3 * rows).reshape(3, rows).T  # Not contiguous.
    return {"x": k + 0.5, "k": k, "keep": k % 2 == 0}


@pytest.mark.parametrize("device", DEVICES)
def test_each_type_and_batch_size_comes_back_right_and_survives_the_next_call(graph, device):
    runner = SessionRunner(graph(MIXED), device)
    calls = [(inputs, runner(inputs)) for inputs in map(mixed_inputs, (2, 5, 2))]
    assert runner.backend == f"ort-{device}"
    for inputs, outputs in calls:
        x, k, keep = inputs.values()
        expected = {"y": torch.where(keep, x, -x), "twice": 2 * k, "drop": ~keep}
        torch.testing.assert_close(outputs, {name: value.to(device) for name, value in expected.items()})


@pytest.mark.parametrize("device", DEVICES)
def test_wrong_inputs_are_named(graph, device):
    runner = SessionRunner(graph(MIXED), device)
    with pytest.raises(InputError, match="keep"):
        runner({"x": torch.zeros(1, 3)})
    with pytest.raises(LabError, match=r"could not run.*(type|Type)"):
        runner(mixed_inputs(2) | {"x": torch.zeros(2, 3, dtype=torch.float64)})


def test_a_model_that_ort_refuses_raises_with_its_reason_and_logs_nothing(graph, capfd):
    with pytest.raises(LabError, match="Mystery"):
        create_session(graph("g (float[1] x) => (float[1] y) { y = custom.Mystery(x) }"))
    assert capfd.readouterr().err == ""


def test_an_unknown_device_is_refused(graph):
    with pytest.raises(InputError, match="cpu or cuda"):
        create_session(graph(MIXED), "gpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_is_an_error(graph):
    with pytest.raises(UnavailableError, match="needs an NVIDIA GPU"):
        create_session(graph(MIXED), "cuda")


@pytest.mark.skipif(
    torch.cuda.is_available() or "CUDAExecutionProvider" not in ort.get_available_providers(),
    reason="needs the GPU wheel and no GPU",
)
def test_a_real_fallback_to_the_cpu_is_an_error(graph, monkeypatch):
    monkeypatch.setattr("helpers.runner.why_no_gpu", lambda: None)
    with pytest.raises(LabError, match="CUDA"):
        create_session(graph(MIXED), "cuda")


@pytest.mark.gpu
def test_a_cuda_session_has_the_cuda_provider_first(graph):
    assert create_session(graph(MIXED), "cuda").get_providers()[0] == "CUDAExecutionProvider"


def test_a_session_and_its_bindings_are_on_the_gpu_that_was_current(graph, monkeypatch):
    """With doubles, as it takes two GPUs to see this for real."""
    sessions = MagicMock()
    sessions.return_value.get_providers.return_value = ["CUDAExecutionProvider"]
    monkeypatch.setattr("helpers.sessions.session.ort.InferenceSession", sessions)
    for name in ("require_gpu", "cuda_provider_installed"):
        monkeypatch.setattr(f"helpers.sessions.session.{name}", lambda *_: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_stream", streams := MagicMock())
    runner = SessionRunner(graph("g (float[1] x) => (float[1] y) { y = Relu(x) }"), "cuda")
    runner.output_names = ["y"]
    runner._run_on_gpu({"x": torch.zeros(1)})

    binding = sessions.return_value.io_binding.return_value
    assert runner.device == streams.call_args.args[0] == torch.device("cuda", 1)
    assert sessions.call_args.args[2] == [("CUDAExecutionProvider", {"device_id": 1})]
    assert binding.bind_input.call_args.args[:3] == ("x", "cuda", 1)
    assert binding.bind_output.call_args.args == ("y", "cuda", 1)


def test_the_largest_int8_products_do_not_saturate(graph):
    weights = ", ".join(["127"] * 8)
    text = f"""product (uint8[1, 4] x) => (int32[1, 2] y) <int8[4, 2] w = {{{weights}}}> {{
        y = MatMulInteger(x, w)
    }}"""
    outputs = SessionRunner(graph(text))({"x": torch.full((1, 4), 255, dtype=torch.uint8)})
    assert outputs["y"].tolist() == [[4 * 255 * 127] * 2]
