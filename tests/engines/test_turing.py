"""The builder is real. Only the card is made out to be a Turing."""

import pytest

from helpers.engines import build_plan, library
from helpers.errors import TensorRTError

pytestmark = pytest.mark.tensorrt

PRODUCT = "g (float[4,8] x, float[8,8] w) => (float[4,8] y) { y = MatMul(x, w) }"
GEMM = "g (float[4,8] x, float[8,8] w) => (float[4,8] y) { y = Gemm(x, w) }"
EINSUM = 'g (float[4,8] x, float[8,8] w) => (float[4,8] y) { y = Einsum<equation = "ij,jk->ik">(x, w) }'
SUM = "g (float[4] x) => (float[4] y) { y = Add(x, x) }"
PLANE = "g (float[1,1,4,4] x) => (float[1,1,4,4] y) <float[1,1,1,1] w = {2}> { y = Conv(x, w) }"
VOLUME = "g (float[1,1,4,4,4] x) => (float[1,1,4,4,4] y) <float[1,1,1,1,1] w = {2}> { y = Conv(x, w) }"


@pytest.fixture
def build_for(monkeypatch, graph):
    def build(card, model, precision):
        monkeypatch.setenv("TRTLAB_TENSORRT", "rtx")
        monkeypatch.setattr(library, "gpu_capability", lambda: card)
        return build_plan(graph(model), precision=precision)

    return build


@pytest.mark.parametrize(
    ("model", "precision", "message"),
    [
        (PRODUCT, "fp32", "FP32 matrix products.*--precision fp16"),
        (GEMM, "fp32", "FP32 matrix products.*--precision fp16"),
        (EINSUM, "fp32", "FP32 matrix products.*--precision fp16"),
        (SUM, "bf16", "BF16.*--precision fp16"),
        (VOLUME, "fp16", "3D convolutions.*full TensorRT"),
    ],
)
def test_what_nvidia_rules_out_is_refused_on_turing_alone(build_for, model, precision, message):
    with pytest.raises(TensorRTError, match=message):
        build_for((7, 5), model, precision)
    assert build_for((8, 6), model, precision)


@pytest.mark.parametrize(("model", "precision"), [(GEMM, "fp16"), (PLANE, "fp32"), (SUM, "fp32")])
def test_the_rest_builds(build_for, model, precision):
    assert build_for((7, 5), model, precision)
