import numpy as np
import onnx
import pytest
import torch
from torch import nn

from helpers.graphs.passes.registry import find_faults, rewrite


class Net(nn.Module):
    """`int` makes each exporter record the batch size as a constant."""

    def __init__(self, steps):
        super().__init__()
        self.steps, self.linear, self.token = steps, nn.Linear(8, 8), nn.Parameter(torch.randn(1, 1, 8))
        self.lstm, self.attention = (
            nn.LSTM(8, 8, batch_first=True),
            nn.MultiheadAttention(8, 2, batch_first=True),
        )

    def forward(self, x):
        return self.steps(self, x, int(x.shape[0]))


def heads(net, x, n):
    q = net.linear(x).view(n, 6, 2, 4).transpose(1, 2).reshape(n * 2, 6, 4)
    return ((q @ q.transpose(1, 2)).softmax(-1) @ q).view(n, 2, -1).transpose(1, 2).reshape(n, 6, 8)


def sequence_first(net, x, n):
    rows = net.linear(x.transpose(0, 1).reshape(6 * n, 8))
    return rows.view(6, n, 8).cumsum(0).transpose(0, 1)


STEPS = {
    "flatten": lambda net, x, n: x.relu().view(n, -1),
    "hidden by a later reshape": lambda net, x, n: x.view(n, 2, -1).softmax(-1).view(-1, 48),
    "beside a computed size": lambda net, x, n: x.view(n, x.shape[1], 2, -1).sum(2),
    "heads": heads,
    "sequence first": sequence_first,
    "class token": lambda net, x, n: torch.cat([net.token.expand(n, -1, -1), x], 1),
    "first state": lambda net, x, n: net.lstm(x, (torch.zeros(1, n, 8), torch.zeros(1, n, 8)))[0],
    "attention": lambda net, x, n: net.attention(x, x, x)[0].reshape(n, -1),
}
DYNAMO = [pytest.param(name, n, True, marks=pytest.mark.slow) for name, n in [("heads", 4), ("attention", 1)]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "baked", "dynamo"), [*((s, n, False) for s in STEPS for n in (1, 4)), *DYNAMO]
)
def test_pytorchs_exports_take_any_batch(exported, fixed, run, uniform, name, baked, dynamo):
    net = Net(STEPS[name])
    model = exported(net, torch.randn(baked, 6, 8), dynamo=dynamo)
    # Every shape fits, so nothing shows that the first is not meant. The second is valid.
    if name == "hidden by a later reshape" or (name, baked) == ("first state", 1):
        assert not find_faults(model)
        return
    new = fixed(model, "baked-batch")
    assert new.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    for x in (uniform(1, 6, 8), uniform(5, 6, 8)):
        np.testing.assert_allclose(run(new, x=x)[0], net(torch.tensor(x)).detach(), atol=1e-5)


def test_a_shared_constant_changes_only_for_the_batch(graph, fixed, run, uniform):
    model = graph("""g (float[batch, 2, 2] x) => (float[batch, 4] y)
        <int64[2] to = {1, -1}, float[4] bias = {1, 2, 3, 4}> {
        [flatten] flat = Reshape(x, to) row = Reshape(bias, to) y = Add(flat, row) }""")
    assert find_faults(model)[0].nodes == ("flatten",)
    x = uniform(3, 2, 2)
    np.testing.assert_array_equal(
        run(fixed(model, "baked-batch"), x=x)[0], x.reshape(3, 4) + np.float32([1, 2, 3, 4])
    )


def test_a_batch_that_is_not_the_first_axis(graph, fixed, run, uniform):
    model = graph("""g (float[time, batch, 2, 2] x) => (float[time, batch, 4] y) <int64[3] to = {-1, 3, 4}> {
        y = Reshape(x, to) }""")
    x = uniform(2, 5, 2, 2)
    np.testing.assert_array_equal(run(fixed(model, "baked-batch"), x=x)[0], x.reshape(2, 5, 4))


def test_inputs_may_name_the_batch_differently(graph):
    assert rewrite(graph("g (float[a, 4] x, float[b, 4] z) => (float[a, 4] y) { y = Add(x, z) }"))[1] == []


def test_a_reshape_in_a_branch(graph, fixed, run, uniform):
    model = graph("""g (float[batch, 2, 2] x, bool flag) => (float[batch, 4] y) <int64[2] to = {1, 4}> {
        y = If(flag) <then_branch = a () => (float[1, 4] flat) { flat = Reshape(x, to) },
                      else_branch = b () => (float[1, 4] minus) { f = Reshape(x, to) minus = Neg(f) }> }""")
    x = uniform(3, 2, 2)
    np.testing.assert_array_equal(
        run(fixed(model, "baked-batch"), x=x, flag=np.array(False))[0], -x.reshape(3, 4)
    )


RESIZE = """g (float[batch, 1, 2, 2] x) => (float[batch, 16] y)
    <int64[4] size = {1, 1, 4, 4}, int64[2] to = {1, -1}> {
    large = Resize(x, "", "", size) y = Reshape(large, to) }"""


def test_the_sizes_of_a_resize(graph, fixed, run, uniform):
    x = uniform(3, 1, 2, 2)
    expected = x.repeat(2, 2).repeat(2, 3).reshape(3, 16)
    np.testing.assert_array_equal(run(fixed(graph(RESIZE), "baked-batch"), x=x)[0], expected)


@pytest.mark.parametrize(
    ("specs", "target"),
    [
        ("(float[1, 2, 4] x) => (float[1, 8] y)", "1, -1"),
        ("(float[batch, 2, 4] x) => (float[batch, 8] y)", "-1, 8"),
        ("(float[batch, 2, 4] x) => (float[batch, 8] y)", "0, -1"),
        ("(float[batch, 2, 4] x) => (float[1, everything] y)", "1, -1"),
        ("(float[batch, 2, 4] x) => (float[rows, 4] y)", "-1, 4"),
        ("(float[batch, 4] x) => (float[pairs, 2, 4] y)", "-1, 2, 4"),
    ],
)
def test_valid_reshapes_are_left_alone(graph, specs, target):
    to = f"int64[{target.count(',') + 1}] to = {{{target}}}"
    assert rewrite(graph(f"g {specs} <{to}> {{ y = Reshape(x, to) }}"))[1] == []


def test_a_constant_that_differs_by_item_is_not_repeated(graph):
    text = "g (float[batch] x) => (float[batch] y) <float[2] each = {%s}> { y = Add(x, each) }"
    assert [bool(find_faults(graph(text % each))[0].change) for each in ("1, 1", "0, 1")] == [True, False]


def test_a_baked_size_that_no_pass_reaches_is_reported(graph):
    model = graph(
        "g (float[batch, 4] x) => (float[4] y) <int64[1] first = {0}> { [drop] y = Squeeze(x, first) }"
    )
    (fault,) = rewrite(model)[1]
    assert (fault.nodes, fault.change) == (("drop",), "")
    assert find_faults(model) == [fault]


@pytest.mark.parametrize("baked", [2, 7, 300])
def test_any_baked_size_is_found_and_is_harmless_at_that_size(graph, baked):
    model = graph(f"""g (float[batch, 2, 2] x) => (float[batch, 4] y) <int64[2] to = {{{baked}, -1}}> {{
        y = Reshape(x, to) }}""")
    (own,), (other,) = (find_faults(model, [{"x": (size, 2, 2)}]) for size in (baked, 1))
    assert (own.baked_batch.size, own.breaks_engine, other.breaks_engine) == (baked, False, True)


def test_a_first_axis_of_another_length_is_not_taken_for_the_batch(graph):
    model = graph("""g (float[batch, 1, 3] x, float[n] z) => (float[batch, 3] y) <int64[2] to = {1, -1}> {
        flat = Reshape(x, to) row = Reshape(z, three) y = Add(flat, row) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([3]), "three"))
    (fault,) = find_faults(model, [{"x": (2, 1, 3), "z": (3,)}])
    assert fault.baked_batch == (1, {"x": 0})


def test_tensorrt_takes_it(on_tensorrt, graph, exported, fixed, uniform):
    on_tensorrt(fixed(graph(RESIZE), "baked-batch"), {"x": uniform(1, 1, 2, 2)}, {"x": uniform(5, 1, 2, 2)})
    model = fixed(exported(Net(heads), torch.randn(4, 6, 8)), "baked-batch")
    on_tensorrt(model, {"x": uniform(1, 6, 8)}, {"x": uniform(5, 6, 8)}, tolerance=5e-3)
