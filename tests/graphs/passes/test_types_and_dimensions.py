import numpy as np
import onnx
import pytest
import torch

from helpers.graphs.passes.registry import find_faults, rewrite

DOUBLES = """g (double[2, 2] x, int32[2] n) => (double[2, 2] y) <double[2, 2] w = {1, 2, 3, 4}> {
    product = MatMul(x, w)
    whole = Cast <to = 11> (n)
    floor = Constant <value = double {-1.7e308}> ()
    size = Shape(x)
    ones = ConstantOfShape <value = double[1] {1}> (size)
    flag = Constant <value = bool {1}> ()
    half = If(flag) <then_branch = a () => (double p) <double inner = {0.5}> { p = Identity(inner) },
                     else_branch = b () => (double q) { q = Constant <value = double {2}> () }>
    total = Sum(product, whole, ones, half)
    y = Max(total, floor)
}"""


def test_float64_goes_from_every_place(graph, fixed, run, uniform):
    x, n, new = uniform(2, 2), np.int32([1, 2]), fixed(graph(DOUBLES), "float64")
    assert "double" not in onnx.printer.to_text(new)
    assert "inf" not in onnx.printer.to_text(new)
    np.testing.assert_allclose(run(new, x=x, n=n)[0], run(graph(DOUBLES), x=x.astype("d"), n=n)[0], rtol=1e-6)


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_double_network_from_pytorch(exported, fixed, run, uniform, dynamo):
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.GELU(), torch.nn.LayerNorm(6)).double()
    x = uniform(1, 3, 8, 8)
    model = fixed(exported(net, torch.tensor(x).double(), dynamo=dynamo, dynamic=False), "float64")
    np.testing.assert_allclose(run(model, x=x)[0], net(torch.tensor(x).double()).detach(), atol=1e-4)


ONES = "float16[2] w = {15360, 15360}"  # 1.0 in FP16, as the text format wants it.
CASTS = {
    "annotated": f"<{ONES}, float16[2] c> {{ [bad] c = Cast <to = 1> (x) y = Mul(c, w) }}",
    "bare": f"<{ONES}> {{ [bad] c = Cast <to = 1> (x) y = Mul(w, c) }}",
    "further on": f"<{ONES}, float16[2] r> {{ [bad] c = Cast <to = 1> (x) r = Relu(c) y = Mul(r, w) }}",
    "read twice": f"<{ONES}> {{ [bad] c = Cast <to = 1> (x) m = Mul(c, w) y = Max(c, m) }}",
    "an output": "{ [bad] y = Cast <to = 1> (x) }",
    "before an output": "{ [bad] c = Cast <to = 1> (x) y = Relu(c) }",
    "only the annotation": "<float[2] c> { [bad] c = Cast <to = 10> (x) y = Abs(c) }",
    "in a branch": """{ flag = Constant <value = bool {1}> ()
        y = If(flag) <then_branch = a () => (float16[2] p) { [bad] p = Cast <to = 1> (x) },
                      else_branch = b () => (float16[2] q) { q = Cast <to = 10> (x) }> }""",
}


@pytest.mark.parametrize("name", CASTS)
def test_a_cast_that_the_converter_missed(graph, fixed, run, name):
    model = graph(f"g (int32[2] x) => (float16[2] y) {CASTS[name]}")
    assert find_faults(model)[0].nodes == ("bad",)
    (y,) = run(fixed(model, "wrong-cast"), x=np.int32([3, 4]))
    np.testing.assert_array_equal(y, np.float16([3, 4]), strict=True)


def test_casts_that_keep_a_part_in_fp32_are_left_alone(graph):
    model = graph("""g (float16[1, 2] x) => (float16[1, 4] y) <float[2] scales = {1, 2}, float two = {2}> {
        wide = Cast <to = 1> (x) soft = Softmax(wide) half = Cast <to = 10> (soft)
        squares = Pow(half, two) y = Resize(squares, "", scales) }""")
    assert rewrite(model)[1] == []


ZEROS = """g (float[0, 2, 0] x, float[0, 1, 1] z) => (float[0, 2, 0] y) <float[0, 2, 0] r> {
    r = Relu(x) y = Add(r, z) }"""


def test_dimensions_of_zero_become_dynamic(graph, fixed, run, uniform):
    new = fixed(graph(ZEROS), "zero-dimension")
    shapes = [onnx.helper.printable_type(spec.type) for spec in (*new.graph.input, *new.graph.output)]
    assert shapes == ["FLOAT, batchx2xx_dim2", "FLOAT, batchx1x1", "FLOAT, batchx2xx_dim2"]
    assert run(new, x=uniform(3, 2, 5), z=uniform(3, 1, 1))[0].shape == (3, 2, 5)


def test_several_faults_at_once(graph, fixed, run, uniform):
    model = graph("g (double[0, 2, 2] x) => (double[0, 4] y) <int64[2] to = {1, -1}> { y = Reshape(x, to) }")
    new = fixed(model, "float64", "zero-dimension", "baked-batch")
    assert run(new, x=uniform(3, 2, 2))[0].shape == (3, 4)


def test_tensorrt_takes_them(on_tensorrt, graph, fixed, uniform):
    on_tensorrt(fixed(graph(DOUBLES), "float64"), {"x": uniform(2, 2), "n": np.int32([1, 2])}, tolerance=0.01)
    cast = graph(f"g (int32[2] x) => (float16[2] y) {CASTS['read twice']}")
    on_tensorrt(fixed(cast, "wrong-cast"), {"x": np.int32([3, 4])})
    samples = [{"x": uniform(b, 2, n), "z": uniform(b, 1, 1)} for b, n in [(1, 2), (3, 5)]]
    on_tensorrt(fixed(graph(ZEROS), "zero-dimension"), *samples)
