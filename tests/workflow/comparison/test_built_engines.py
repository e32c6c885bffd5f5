"""`build` holds its engine to the reference before it writes it."""

import copy

import numpy as np
import pytest

from helpers.sessions import SessionRunner
from helpers.workflow import build
from helpers.workflow.candidate import Candidate
from helpers.workflow.preparation.input_arrays import run_on
from helpers.workflow.preparation.prepared_model import converted

pytestmark = pytest.mark.tensorrt

FOUR_NODES = """(float[n,64] x) => (float[n,32] y) {
    a = MatMul(x, w)  b = Add(a, bias)  c = Relu(b)  y = MatMul(c, v) }"""
BOXES = np.float32([[50.5 * n, 10.5, 50.5 * n + 40, 90.5, 0.95 - n / 100, n] for n in range(40)])
BATCHES = ("--shape", "x:1x64:4x64:16x64")


@pytest.fixture
def model(write, normal):
    return write(FOUR_NODES, w=normal(64, 64, scale=0.2), bias=normal(64), v=normal(64, 32, scale=0.2))


@pytest.fixture
def engine_gives(this_process, monkeypatch):
    """The engine is built, and ORT's outputs, after `change`, stand in for those of a GPU."""

    def use(change, **others):
        def outputs(candidate, samples):
            results = run_on(SessionRunner(converted(candidate.recipe)), samples)
            return [{"y": change(each["y"]), **others} for each in results]

        monkeypatch.setattr(build, "available_backends", lambda: ["ort-cpu", "tensorrt"])
        monkeypatch.setattr(Candidate, "outputs", outputs)

    return use


@pytest.fixture
def no_gpu(this_process, monkeypatch):
    monkeypatch.setattr(build, "available_backends", lambda: ["ort-cpu"])


def test_an_engine_that_is_right_is_written(trtlab, model, engine_gives):
    engine_gives(lambda y: y * np.float32(1.0001))
    status, output, _ = trtlab("build", model, *BATCHES)
    assert (status, model.with_suffix(".engine").exists()) == (0, True)
    assert "faithful?" in output
    assert "unchecked" not in output


@pytest.mark.parametrize(
    "fault",
    [
        lambda y: y * np.float32(1.05),
        lambda y: y * (np.arange(32) != 5),
        lambda y: y[::-1] if len(y) == 16 else y,
        lambda y: y * np.nan,
        lambda y: y[:, 1:],
    ],
    ids=["scale", "zeroed channel", "largest batch", "NaN", "shape"],
)
def test_an_engine_that_is_wrong_leaves_the_old_one_in_place(trtlab, model, engine_gives, fault):
    engine_gives(fault)
    (plan := model.with_suffix(".engine")).write_bytes(b"the old plan")
    status, _, errors = trtlab("build", model, *BATCHES)
    assert (status, plan.read_bytes()) == (1, b"the old plan")
    assert "No engine was written" in errors
    assert sorted(model.parent.iterdir()) == [plan, model]


@pytest.mark.parametrize(
    ("known", "score", "flags", "status"),
    [(0, 0, [], 0), (0, 0.9, [], 1), (0.9, 0.9, [], 1), (0, 0, ["--tolerance", 0.001], 1)],
)
def test_rows_that_all_tie_are_no_reason_to_refuse_an_engine(
    trtlab, write, engine_gives, known, score, flags, status
):
    model = write(
        """(float[1,40] x) => (float[1,20] scores, float[1,20,4] y) {
        zeros = Mul(x, zero)  same = Add(zeros, known)  scores, places = TopK(same, k)
        y = Gather(rows, places) }""",
        zero=np.float32(0),
        known=np.float32(known),
        k=np.array([20]),
        rows=BOXES[:, :4],
    )
    engine_gives(lambda y: BOXES[None, 20:, :4], scores=np.full((1, 20), score, "f"))
    result, output, _ = trtlab("build", model, *flags)
    assert (result, "Its answers are unchecked" in output) == (status, not status)


@pytest.mark.slow
def test_the_shipped_detector_builds_in_fp16_with_no_data(trtlab, tmp_path, this_process):
    model = tmp_path / "solov2.onnx"
    assert trtlab("export", "--size", 512, "-o", model)[0] == 0
    status, output, errors = trtlab("build", model, "--precision", "fp16")
    assert status == 0 and "matched masks" in output, errors


def test_with_no_gpu_the_engine_is_called_unchecked(trtlab, model, no_gpu):
    status, output, _ = trtlab("build", model, *BATCHES)
    assert status == 0
    assert "unchecked" in output


def test_with_no_gpu_a_precision_that_is_too_coarse_is_refused_unless_allowed(trtlab, write, no_gpu):
    model = write("(float[4,64] x) => (float[4,64] y) { a = Add(x, k)  y = Sub(a, k) }", k=np.float32(1000))
    status, _, errors = trtlab("build", model, "--precision", "fp16")
    assert (status, model.with_suffix(".engine").exists()) == (1, False)
    assert "--max-loss" in errors
    assert trtlab("build", model, "--precision", "fp16", "--max-loss", 0.5)[0] == 0


def coarse_detector(write, outputs):
    """It picks its boxes by `depth`, which FP16 rounds away."""
    text = f"""(float[1,40] x) => ({outputs}) {{
        a = Add(x, large)  depth = Sub(a, large)
        best, places = TopK(depth, k)  y = Gather(rows, places) }}"""
    return write(text, large=np.float32(30000), k=np.array([20]), rows=BOXES)


def test_a_detector_s_loss_is_judged_on_real_data_and_not_on_noise(trtlab, write, no_gpu, tmp_path):
    model = coarse_detector(write, "float[1,20,6] y")
    np.savez(data := tmp_path / "real.npz", x=np.arange(40, dtype="f")[None] / 10)
    status, _, errors = trtlab("build", model, "--precision", "fp16", "--inputs", data)
    assert status == 1 and "matched boxes" in errors
    status, output, _ = trtlab("build", model, "--precision", "fp16")
    assert status == 0 and "Its accuracy is unchecked" in output


def test_a_detector_s_other_outputs_are_judged_on_noise_too(trtlab, write, no_gpu):
    model = coarse_detector(write, "float[1,20,6] y, float[1,40] depth")
    status, _, errors = trtlab("build", model, "--precision", "fp16")
    assert status == 1 and "depth: cosine" in errors


def test_a_node_that_would_overflow_is_kept_in_fp32_and_named(trtlab, write, no_gpu):
    text = "(float[2,4] x) => (float[2,4] y) { a = Mul(x, k)  [huge] b = Mul(a, k)  y = Div(b, k) }"
    status, output, _ = trtlab("build", write(text, k=np.float32(1000)), "--precision", "fp16")
    assert status == 0
    assert "huge" in output


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_real_engine_with_a_dynamic_batch_passes(trtlab, model, precision):
    status, output, errors = trtlab("build", model, *BATCHES, "--precision", precision)
    assert status == 0, errors
    assert "unchecked" not in output


@pytest.mark.gpu
def test_a_real_engine_with_a_dynamic_batch_passes_the_check(trtlab, model):
    status, output, _ = trtlab("check", model, *BATCHES)
    assert status == 0, output
    assert "tensorrt fp32: passed" in output


@pytest.mark.gpu
def test_a_real_engine_of_other_weights_is_refused(trtlab, model, this_process, monkeypatch):
    def with_no_bias(recipe):
        wrong = copy.deepcopy(converted(recipe))
        bias = next(weight for weight in wrong.graph.initializer if weight.name == "bias")
        bias.raw_data = bytes(len(bias.raw_data))
        return wrong

    monkeypatch.setattr("helpers.workflow.candidate.converted", with_no_bias)
    status, _, errors = trtlab("build", model, *BATCHES)
    assert (status, model.with_suffix(".engine").exists()) == (1, False)
    assert "No engine was written" in errors
