from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from helpers.backends import open_plan, open_runner
from helpers.cuda_graph import GraphedRunner
from helpers.engines import ShapeRange, build_plan
from helpers.engines.contexts import kernels_race
from helpers.errors import InputError, TensorRTError

pytestmark = pytest.mark.gpu


def test_a_replay_follows_new_input_and_refuses_another_shape(graph):
    model = graph("twice (float[3] x) => (float[3] y) { y = Add(x, x) }")
    runner = GraphedRunner(open_runner(model, "tensorrt"), {"x": torch.zeros(3)})
    for values in ([1.0, 2.0, 3.0], [-4.0, 0.5, 6.0]):
        assert runner({"x": torch.tensor(values)})["y"].tolist() == [2 * value for value in values]
    with pytest.raises(InputError, match=r"captured as torch\.float32 \(3,\)"):
        runner({"x": torch.zeros(1)})


def test_a_fixed_engine_is_replayed_by_default_and_behaves_as_a_plain_one(graph):
    runner = open_runner(graph("twice (float[3] x) => (float[3] y) { y = Add(x, x) }"), "tensorrt")
    with pytest.raises(InputError, match=r"must be torch\.float32"):
        runner({"x": torch.zeros(3).double()})
    outputs = [runner({"x": torch.full([3], value)})["y"] for value in (1.0, 2.0)]
    assert runner.replays
    assert [output.tolist() for output in outputs] == [[2] * 3, [4] * 3]
    with pytest.raises(TensorRTError, match=r"shape \(1,\) for input 'x'"):
        runner({"x": torch.zeros(1)})
    assert runner({"x": torch.ones(3)})["y"].tolist() == [2] * 3


def test_a_replaying_engine_can_be_captured_in_a_graph_of_the_callers(graph):
    runner = open_runner(graph("twice (float[3] x) => (float[3] y) { y = Add(x, x) }"), "tensorrt")
    x, own = torch.zeros(3, device="cuda"), torch.cuda.CUDAGraph()
    runner({"x": x})
    with torch.cuda.graph(own):
        y = runner({"x": x})["y"]
    x.fill_(3)
    own.replay()
    assert y.tolist() == [6] * 3


def test_a_dynamic_engine_is_replayed_only_where_kernels_race(graph):
    model = graph("twice (float[n] x) => (float[n] y) { y = Add(x, x) }")
    runner = open_plan(build_plan(model, shapes={"x": ShapeRange((1,), (2,), (4,))}))
    assert [runner({"x": torch.ones(size)})["y"].tolist() for size in (1, 3)] == [[2], [2] * 3]
    assert runner.replays == kernels_race()


def test_a_runner_works_inside_inference_mode_and_after_it(graph):
    runner = open_runner(graph("twice (float[1] x) => (float[1] y) { y = Add(x, x) }"), "tensorrt")
    with torch.inference_mode():
        assert runner({"x": torch.ones(1)})["y"].item() == 2
    assert runner({"x": torch.full([1], 3.0, requires_grad=True)})["y"].item() == 6


BRANCH = """g (float[3] x) => (float[3] y) {
    zero = Constant<value = float {0}>()
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    y = If<then_branch = a () => (float[3] twice) { twice = Add(x, x) },
           else_branch = b () => (float[3] flipped) { flipped = Neg(x) }>(positive)
}"""
LOOP = """g (float[3] x, int64 turns) => (float[3] y) {
    always = Constant<value = bool {1}>()
    y = Loop<body = doubling (int64 turn, bool going, float[3] a) => (bool on, float[3] b) {
        on = Identity(going)
        b = Add(a, a)
    }>(turns, always, x)
}"""


@pytest.mark.parametrize("model", [BRANCH, LOOP], ids=["branch", "loop"])
def test_an_engine_whose_steps_depend_on_the_data_stays_right(graph, model):
    engine, reference = (open_runner(graph(model), backend) for backend in ("tensorrt", "ort-cpu"))
    for value, turns in [(1.0, 2), (-1.0, 5), (2.0, 1)]:
        given = {"x": torch.full([3], value), "turns": torch.tensor(turns)}
        inputs = {name: given[name] for name in engine.input_names}
        assert engine(inputs)["y"].tolist() == reference(inputs)["y"].tolist()
    print("replays:", engine.replays)
    assert torch.rand(1, device="cuda").item() < 1  # This raises after a capture that failed in PyTorch.


def test_several_threads_can_capture_at_once(graph):
    plan = build_plan(graph("twice (float[1] x) => (float[1] y) { y = Add(x, x) }"))
    runners = [open_plan(plan) for _ in range(8)]

    def twice(number):
        return runners[number]({"x": torch.tensor([float(number)])})["y"].item()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(twice, range(8))) == list(range(0, 16, 2))
    assert all(runner.replays for runner in runners)
