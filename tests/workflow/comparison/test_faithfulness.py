"""PyTorch plays the engine: it rounds as it likes, and each fault is planted in it."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from helpers.errors import LabError
from helpers.workflow.comparison import judge as judging
from helpers.workflow.comparison.wording import answer_lines

DETECTOR = """(float[2,4,16,16] x) => (float[2,12,196] y) {
    a = Conv(x, w1, b1)  r = Relu(a)  c = Conv(r, w2, b2)  s = Sigmoid(c)  u = Mul(s, units)
    y = Reshape(u, flat) }"""
TYPES = {"fp32": torch.float64, "fp16": torch.float16, "bf16": torch.bfloat16}
FAULTS = {
    "zeroed score": lambda w: w["units"][7].zero_(),
    "zeroed channel": lambda w: w["w1"][3].zero_(),
    "swapped scores": lambda w: w["w2"].copy_(w["w2"][[*range(10), 11, 10]]),
    "dropped bias": lambda w: w["b1"].zero_(),
    "scale off by 10%": lambda w: w["w1"].mul_(1.1),
    "one score off by 10%": lambda w: w["units"][7].mul_(1.1),
}


@pytest.fixture
def weights(normal):
    return {
        "w1": normal(16, 4, 3, 3, scale=0.3),
        "b1": normal(16, scale=0.3),
        "w2": normal(12, 16, 1, 1, scale=0.3),
        "b2": np.float32([0] * 4 + [-4] * 8),
        "units": np.float32([640] * 4 + [1] * 8).reshape(12, 1, 1),
    }


@pytest.fixture
def detector(write, weights):
    return write(DETECTOR, **weights, flat=np.array([2, 12, 196]))


def in_torch(judge, weights, precision, fault=None):
    w = {name: torch.tensor(x).to(TYPES[precision]) for name, x in weights.items()}
    if fault:
        FAULTS[fault](w)
    hidden = [functional.conv2d(torch.tensor(s["x"]).to(w["w1"]), w["w1"], w["b1"]) for s in judge.samples]
    scores = [functional.conv2d(x.relu(), w["w2"], w["b2"]).sigmoid() for x in hidden]
    return [{"y": (x * w["units"]).flatten(2).float().numpy()} for x in scores]


@pytest.mark.parametrize("precision", TYPES)
def test_another_rounding_passes_and_every_fault_is_unfaithful(judge_of, detector, weights, precision):
    judge = judge_of(detector, precision)
    assert judge.judge(in_torch(judge, weights, precision)).passed
    verdicts = {fault: judge.judge(in_torch(judge, weights, precision, fault)) for fault in FAULTS}
    assert [fault for fault, verdict in verdicts.items() if verdict.faithful or verdict.passed] == []


def test_a_coarser_rounding_than_was_asked_for_is_unfaithful(judge_of, detector, weights):
    judge = judge_of(detector, "fp32")
    verdict = judge.judge(in_torch(judge, weights, "bf16"))
    assert (verdict.faithful, verdict.good_enough) == (False, True)


def test_the_report_gives_both_answers_and_the_channel(judge_of, detector, weights):
    judge = judge_of(detector)
    verdict = judge.judge(in_torch(judge, weights, "fp32", "one score off by 10%"))
    faithful, *_, good_enough = answer_lines(verdict.parity, verdict.faithfulness, verdict.accuracy)
    assert faithful.split()[:5] == ["faithful?", "NO", "y[:,", "7,", ":]:"]
    assert good_enough.split()[:3] == ["good", "enough?", "yes"]


def test_no_loss_that_the_user_accepts_excuses_a_fault(judge_of, detector, weights):
    judge = judge_of(detector, max_loss=1.0)
    assert not judge.judge(in_torch(judge, weights, "fp32", "dropped bias")).passed


def test_a_gross_fault_fails_where_the_precision_cannot_be_emulated(judge_of, detector, weights, monkeypatch):
    def refuse(model):
        raise LabError("No kernel.")

    monkeypatch.setattr(judging, "EmulatedRunner", refuse)
    judge = judge_of(detector)
    assert (judge.forecast(), judge.obstacle) == (None, "No kernel.")
    assert judge.judge(in_torch(judge, weights, "fp32")).passed
    assert not judge.judge(in_torch(judge, weights, "fp32", "scale off by 10%")).faithful


def test_an_exact_match_is_called_one(judge_of, detector):
    judge = judge_of(detector)
    verdict = judge.judge(judge.reference.outputs)
    assert "identical" in answer_lines(verdict.parity, verdict.faithfulness, verdict.accuracy)[0]


def test_a_faithful_engine_can_still_be_too_coarse(write, judge_of):
    text = "(float[4,64] x) => (float[4,64] y) { a = Add(x, big)  y = Sub(a, big) }"
    judge = judge_of(write(text, big=np.float32(1000)), "fp16")
    rounded = [
        {"y": (s["x"].astype("e") + np.float16(1000) - np.float16(1000)).astype("f")} for s in judge.samples
    ]
    verdict = judge.judge(rounded)
    assert (verdict.faithful, verdict.good_enough, judge.forecast().passed) == (True, False, False)


def test_an_overflow_in_a_half_graph_is_forecast(write, judge_of):
    text = "(float16[4,8] x) => (float16[4,8] y) { a = Mul(x, k)  b = Mul(a, k)  y = Div(b, k) }"
    assert judge_of(write(text, k=np.float16(10))).forecast().passed
    assert not judge_of(write(text, k=np.float16(1000))).forecast().passed


@pytest.mark.parametrize("wrong_size", [1, 4, 8])
def test_a_fault_at_any_size_of_the_profile_fails(write, judge_of, wrong_size):
    model = write("(float[n,4] x) => (float[n,4] y) { y = Exp(x) }")
    judge = judge_of(model, shapes="x:1x4:4x4:8x4", inputs={"x": np.float32([[1, 2, 3, 4], [0, 1, 0, 2]])})
    verdict = judge.judge([{"y": np.exp(s["x"]) + (len(s["x"]) == wrong_size)} for s in judge.samples])
    assert not verdict.passed
    assert len(judge.samples[verdict.worst_sample]["x"]) == wrong_size


def test_integer_arithmetic_must_be_exact(write, judge_of):
    judge = judge_of(write("(int32[64,64] x) => (int32[64,64] y) { y = Add(x, x) }"))
    outputs = [{"y": each["y"].copy()} for each in judge.reference.outputs]
    assert judge.judge(outputs).passed
    outputs[0]["y"][3, 3] += 1
    assert not judge.judge(outputs).passed


def test_values_that_tie_in_fp16_beside_a_large_bias_are_explained(write, judge_of, normal):
    """A detector keeps each cell that is no lower than its neighbour, so a tie keeps both."""
    text = """(float[500,288] x, float[500,288] z) => (float[1,1] share) {
        a = Gemm(x, w, bias)  b = Gemm(z, w, bias)  kept = GreaterOrEqual(a, b)
        ones = Cast<to = 1>(kept)  share = ReduceMean(ones) }"""
    w = normal(288, 1, scale=2e-4)
    judge = judge_of(write(text, w=w, bias=np.float32([9])), "fp16")
    sides = [[(sample[name] @ w + 9).astype(np.float16) for name in "xz"] for sample in judge.samples]
    shares = [(a >= b).mean(keepdims=True, dtype="f") for a, b in sides]
    assert shares[0] > 0.7  # Without ties it is a half.
    assert judge.judge([{"share": share} for share in shares]).faithful
