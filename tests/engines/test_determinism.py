"""SOLOv2 in FP32 is the engine that races most: on an H200, in about one plain call of twenty."""

import pytest
import torch

from benchmarks.determinism import SIZE, first_frame, with_branch
from helpers.backends import open_runner
from helpers.cuda_graph import GraphedRunner
from helpers.engines import EngineRunner, ShapeRange, build_plan, import_tensorrt, running
from helpers.engines.contexts import kernels_race
from helpers.measure.repeatability import repeat_calls
from helpers.sessions.tensorrt_provider import tensorrt_provider_installed
from helpers.solov2 import export_solov2, load_weights

pytestmark = [pytest.mark.gpu, pytest.mark.tensorrt]


@pytest.fixture(scope="module")
def solov2():
    return export_solov2(load_weights(), SIZE)


@pytest.fixture(scope="module")
def plan(solov2):
    return build_plan(solov2)


@pytest.fixture(scope="module")
def frame():
    return first_frame()


def assert_deterministic(runner, inputs):
    repeats = repeat_calls(runner, inputs, seconds=3)
    print(repeats)
    assert repeats.differing == 0


def test_an_engine_is_deterministic_by_default(plan, frame):
    assert_deterministic(EngineRunner(plan), frame)


@pytest.mark.parametrize("replay", [None, False])
def test_so_is_a_graph_that_the_caller_captures(plan, frame, replay):
    assert_deterministic(GraphedRunner(EngineRunner(plan, replay=replay), frame), frame)


def test_so_is_an_engine_that_cannot_be_captured(solov2, frame, capfd):
    runner = EngineRunner(build_plan(with_branch(solov2)))
    outputs = runner(frame)
    runner(frame)
    assert (runner.replays, capfd.readouterr().out) == (False, "")
    torch.testing.assert_close(outputs["chosen"], outputs["scores"].softmax(1))
    assert_deterministic(runner, frame)


@pytest.mark.skipif(not tensorrt_provider_installed(), reason="needs the extra ort-tensorrt")
def test_so_is_orts_provider(solov2, frame):
    assert_deterministic(open_runner(solov2, "ort-tensorrt"), frame)


@pytest.fixture
def rows_engine(graph, monkeypatch):
    if not kernels_race():
        pytest.skip("dynamic shapes are replayed only on a card that TensorRT for RTX does not list")
    monkeypatch.setattr(running, "_GRAPHS_KEPT", 3)
    model = graph("""g (float[n, 64] x) => (float[n, n] y) {
        across = Transpose(x)
        pairs = MatMul(x, across)
        y = Softmax(pairs)
    }""")
    return EngineRunner(build_plan(model, shapes={"x": ShapeRange((1, 64), (8, 64), (64, 64))}))


def test_each_shape_keeps_its_result_through_more_shapes_than_graphs(rows_engine):
    inputs = {rows: torch.randn(rows, 64) / 4 for rows in (1, 5, 8, 33, 64)}
    first = {rows: rows_engine({"x": x})["y"] for rows, x in inputs.items()}
    for rows, x in inputs.items():
        torch.testing.assert_close(first[rows].cpu(), (x @ x.T).softmax(1), atol=0.01, rtol=0)
    for rows in [64, 33, 64, 8, 33, 1, 5, 64, 1, 8, 5] * 3:
        assert torch.equal(rows_engine({"x": inputs[rows]})["y"], first[rows])
    assert len(rows_engine._graphs) == 3


def test_other_shapes_leave_the_callers_graph_whole(rows_engine):
    inputs = {"x": torch.randn(5, 64) / 4}
    graphed = GraphedRunner(rows_engine, inputs)
    before = graphed(inputs)["y"].clone()
    for rows in (1, 8, 33, 64, 2):
        rows_engine({"x": torch.randn(rows, 64)})
    assert torch.equal(graphed(inputs)["y"], before)


def test_a_profiler_hears_of_calls_that_were_replayed_before(graph):
    class Counter(import_tensorrt().IProfiler):
        layers = 0

        def report_layer_time(self, name, ms):
            self.layers += 1

    runner = EngineRunner(build_plan(graph("g (float[2] x) => (float[2] y) { y = Neg(x) }")), replay=True)
    runner({"x": torch.ones(2)})
    runner.context.profiler = counter = Counter()
    assert runner({"x": torch.ones(2)})["y"].tolist() == [-1, -1]
    assert counter.layers
