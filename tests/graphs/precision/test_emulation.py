import numpy as np
import onnx
import pytest
import torch

from helpers.graphs.precision.conversion import with_precision
from helpers.sessions import SessionRunner
from helpers.sessions.emulation import ROUNDING_ONCE, TRUNCATING, EmulatedRunner

HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
PRODUCT = "g (float[m,k] x, float[k,n] w) => (float[m,n] y) { y = MatMul(x, w) }"


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def in_tf32(x):
    """Rounded to 11 significant bits."""
    fraction, exponent = np.frexp(x.numpy())
    return torch.tensor(np.ldexp(np.round(fraction * 2**11), exponent - 11))


@pytest.mark.parametrize("precision", HALVES)
def test_each_node_rounds_as_pytorch_does(graph, precision):
    text = "g (float[n] x, float[n] z) => (float[n] y) { a = Mul(x, z)  b = Add(a, x)  y = Div(b, z) }"
    inputs = {"x": normal(4096) * torch.logspace(-7, 2, 4096), "z": normal(4096, seed=1)}
    x, z = (each.to(HALVES[precision]) for each in inputs.values())
    y = EmulatedRunner(with_precision(graph(text), precision))(inputs)["y"]
    assert torch.equal(y, ((x * z + x) / z).float())


def test_fp16_overflows_and_underflows_between_nodes(graph):
    text = "g (float[4] x) => (float[4] y) { a = Mul(x, x)  y = Div(a, x) }"
    runner = EmulatedRunner(with_precision(graph(text), "fp16"))
    assert runner({"x": torch.tensor([128, 256, -256, 2**-13])})["y"].tolist() == [128, np.inf, -np.inf, 0]


def test_a_node_that_is_kept_in_fp32_does_not_overflow(graph):
    model = graph("g (float[1] x) => (float[1] y) { [square] a = Mul(x, x)  [back] y = Div(a, x) }")
    runner = EmulatedRunner(with_precision(model, "fp16", ["square", "back"]))
    assert runner({"x": torch.tensor([256.0])})["y"].item() == 256


def test_a_graph_that_comes_in_fp16_rounds_inside_a_loop(graph):
    text = """g (float16[1] x) => (float16[1] y) <int64 n = {3000}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float16[1] s) => (bool d, float16[1] t) {
            d = Identity(c)  t = Add(s, x) }> }"""
    assert EmulatedRunner(graph(text))({"x": torch.ones(1).half()})["y"].item() == 2048


def test_the_operands_of_an_fp32_product_are_rounded_to_tf32(graph):
    x = normal(512, 8) * torch.logspace(-20, 20, 512)[:, None]
    y = EmulatedRunner(graph(PRODUCT))({"x": x, "w": torch.eye(8)})["y"]
    assert torch.equal(y, in_tf32(y))
    assert (y == in_tf32(x)).float().mean() > 0.999  # A tie may go either way.


@pytest.mark.parametrize(
    ("kind", "nodes"), [("float", "a = Exp(x)  y = Mul(a, x)"), ("double", "y = MatMul(x, x)")]
)
def test_other_arithmetic_is_exact(graph, kind, nodes):
    model = graph(f"g ({kind}[8,8] x) => ({kind}[8,8] y) {{ {nodes} }}")
    inputs = {"x": normal(8, 8).to(getattr(torch, kind))}
    assert torch.equal(EmulatedRunner(model, draw=1)(inputs)["y"], SessionRunner(model)(inputs)["y"])


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_each_draw_errs_by_as_much_in_a_direction_of_its_own(graph, precision):
    runner = EmulatedRunner(with_precision(graph(PRODUCT), precision))
    inputs, errors = {"x": normal(64, 32), "w": normal(32, 64, seed=1)}, []
    for runner.draw in range(8):
        errors.append((runner(inputs)["y"] - inputs["x"] @ inputs["w"]).flatten())
    sizes = torch.stack(errors).norm(dim=1)
    assert 0 < sizes.max() < 1.7 * sizes.min()
    assert (torch.corrcoef(torch.stack(errors)) - torch.eye(8)).abs().max() < 0.7


def test_the_worst_case_bounds_a_kernel_that_truncates(graph):
    x, w = normal(64, 64).abs(), normal(64, 64, seed=1).abs()
    cut_x, cut_w = ((each.view(torch.int32) & -(2**13)).view(torch.float32) for each in (x, w))
    y = EmulatedRunner(graph(PRODUCT), TRUNCATING)({"x": x, "w": w})["y"]
    assert 1 < error(y, x @ w) / error(cut_x @ cut_w, x @ w) < 2


def test_a_long_fp16_sum_errs_as_one_that_accumulates_in_fp16(graph):
    x, w = normal(32, 2048).half().float(), normal(2048, 32, seed=1).half().float()
    model = graph("g (float[32,2048] x) => (float[32,32] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w.numpy(), "w"))
    total = torch.zeros(32, 32)
    for rows, columns in zip(x.split(16, 1), w.split(16), strict=True):
        total = (total + rows @ columns).half().float()
    y = EmulatedRunner(with_precision(model, "fp16"))({"x": x})["y"]
    assert error(y, x @ w) == pytest.approx(error(total, x @ w), rel=0.3)


def test_a_sum_that_is_rounded_once_is_the_nearest_fp16_number(graph):
    x, w = (normal(32, 288) * 8).round(), (normal(288, 32, seed=1) * 8).round()  # Their sums are exact.
    model = graph("g (float[32,288] x) => (float[32,32] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w.numpy(), "w"))
    y = EmulatedRunner(with_precision(model, "fp16"), ROUNDING_ONCE)({"x": x})["y"]
    assert torch.equal(y, (x @ w).half().float())
    assert not torch.equal(y, x @ w)


@pytest.mark.parametrize("draw", [0, 1, TRUNCATING, ROUNDING_ONCE])
def test_a_sum_that_overflows_is_infinite_in_every_draw(graph, draw):
    """A NaN in an emulation would excuse one in an engine."""
    model = graph("g (float[1,512] x, float[512,1] w) => (float[1,1] y) { y = MatMul(x, w) }")
    inputs = {"x": torch.full((1, 512), 20.0), "w": torch.full((512, 1), -10.0)}
    assert EmulatedRunner(with_precision(model, "fp16"), draw)(inputs)["y"].item() == -np.inf
