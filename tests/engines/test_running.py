import re

import pytest
import torch

from helpers.base import cache
from helpers.digits import digit_net, load_digits
from helpers.engines import EngineRunner, ShapeRange, build_plan, library, report_model, shared_logger
from helpers.engines.contexts import Context
from helpers.errors import InputError, TensorRTError, UnavailableError
from helpers.graphs import export_onnx

pytestmark = pytest.mark.tensorrt
gpu = pytest.mark.gpu

ROWS = ShapeRange((1, 3), (4, 3), (8, 3))
DIGITS = {"image": ShapeRange((1, 1, 28, 28), (32, 1, 28, 28), (100, 1, 28, 28))}


@pytest.fixture
def join_plan(graph):
    model = graph("""join (float[n, 3] a, float[m, 3] b) => (float[n, 6] joined) {
        positive = Relu(a)
        joined = Concat<axis = 1>(positive, b)
    }""")
    return build_plan(model, shapes={"a": ROWS, "b": ROWS})


@pytest.fixture(scope="module")
def digit_graph():
    return export_onnx(digit_net(), {"image": torch.zeros(2, 1, 28, 28)}, ["logits"], dynamic_batch=True)


def assert_joins(runner, a, b):
    assert torch.equal(runner({"a": a, "b": b})["joined"].cpu(), torch.cat([a.relu(), b], 1).cpu())


def test_without_a_gpu_nothing_runs_in_the_engines_place(join_plan, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UnavailableError, match="needs an NVIDIA GPU"):
        EngineRunner(join_plan)


def test_a_missing_plan_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.engine does not exist"):
        EngineRunner(tmp_path / "absent.engine")


@gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.1), ("fp16", 0.25)])
def test_the_digit_engine_matches_pytorch(digit_graph, precision, tolerance, tmp_path):
    path = tmp_path / "digits.engine"
    path.write_bytes(build_plan(digit_graph, precision=precision, shapes=DIGITS))
    images = load_digits()[1].images[:100]
    logits = EngineRunner(path)({"image": images})["logits"]
    assert logits.is_cuda
    torch.testing.assert_close(logits.cpu(), digit_net()(images).detach(), rtol=0.01, atol=tolerance)


@gpu
def test_outputs_have_the_real_shape_and_outlive_the_next_call(join_plan):
    runner = EngineRunner(join_plan)
    batches = [torch.randn(rows, 3) for rows in (8, 1, 5, 5)]
    outputs = [runner({"a": batch, "b": batch})["joined"] for batch in batches]
    for batch, output in zip(batches, outputs, strict=True):
        assert torch.equal(output.cpu(), torch.cat([batch.relu(), batch], 1))


@gpu
def test_views_are_read_by_their_values(join_plan):
    transposed, unaligned = torch.randn(3, 4, device="cuda").T, torch.randn(5, 3, device="cuda")[1:]
    assert_joins(EngineRunner(join_plan), transposed, unaligned)


@gpu
def test_the_engine_waits_for_work_queued_on_the_callers_stream(join_plan):
    runner = EngineRunner(join_plan)
    assert_joins(runner, torch.zeros(4, 3), torch.zeros(4, 3))
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros(4, 3, device="cuda")
        torch.cuda._sleep(100_000_000)
        assert_joins(runner, late.fill_(7), late)


@gpu
def test_integers_and_booleans_pass_through(graph):
    model = graph("""pick (bool[4] mask, int64[4] a, int64[4] b) => (int64[4] picked, bool[4] larger) {
        picked = Where(mask, a, b)
        larger = Greater(a, b)
    }""")
    a, b = torch.tensor([1, 2, 3, 4]), torch.tensor([4, 3, 2, 1])
    outputs = EngineRunner(build_plan(model))({"mask": a % 2 == 1, "a": a, "b": b})
    assert outputs["picked"].tolist() == [1, 3, 3, 1]
    assert outputs["larger"].tolist() == [False, False, True, True]


@gpu
@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (torch.ones(9, 3), torch.ones(9, 3), TensorRTError, r"shape \(9, 3\) for input 'a'.*profile"),
        (torch.ones(2, 4), torch.ones(2, 3), TensorRTError, r"shape \(2, 4\) for input 'a'.*Error Code"),
        (torch.ones(2, 3), torch.ones(5, 3), TensorRTError, "Error Code"),
        (torch.ones(2, 3).double(), torch.ones(2, 3), InputError, "must be torch.float32, not torch.float64"),
    ],
    ids=["outside the profile", "a fixed dimension", "inputs that disagree", "another type"],
)
def test_a_bad_input_is_refused_and_the_runner_lives_on(join_plan, a, b, error, message):
    runner = EngineRunner(join_plan)
    with pytest.raises(error, match=re.compile(message, re.DOTALL)):
        runner({"a": a, "b": b})
    assert_joins(runner, torch.randn(2, 3), torch.randn(2, 3))


@gpu
def test_a_file_that_is_no_plan_fails_in_tensorrts_words(tmp_path):
    path = tmp_path / "notes.engine"
    path.write_text("These are notes, and not a plan. " * 10)
    with pytest.raises(TensorRTError, match=r"(?s)could not load .*notes\.engine.*Serialization"):
        EngineRunner(path)


@gpu
def test_a_failed_enqueue_raises_in_tensorrts_words(join_plan, monkeypatch):
    runner = EngineRunner(join_plan)
    monkeypatch.setattr(
        Context, "_bind", lambda self, name, tensor, messages: tensor
    )  # No address is ever set.
    with pytest.raises(TensorRTError, match=r"(?s)could not enqueue.*Error Code"):
        runner({"a": torch.ones(2, 3), "b": torch.ones(2, 3)})


@gpu
def test_compiled_kernels_are_saved_and_nonsense_in_their_place_is_harmless(join_plan, tmp_path, monkeypatch):
    if not library.is_rtx():
        pytest.skip("only TensorRT for RTX compiles kernels when it loads a plan")
    monkeypatch.setenv("TRTLAB_CACHE", str(tmp_path))
    for _ in ("cold", "warm"):
        assert_joins(EngineRunner(join_plan), torch.randn(2, 3), torch.randn(2, 3))
    [entry] = [path for path in tmp_path.rglob("*") if path.is_file()]
    cache.store(entry.name, b"kernels for another driver" * 20)
    assert_joins(EngineRunner(join_plan), torch.randn(2, 3), torch.randn(2, 3))


@gpu
def test_the_inspector_gives_the_reports_layer_names_and_memory(digit_graph):
    """On RTX, this runs the code that full TensorRT's reports come from."""
    report = report_model(digit_graph, shapes=DIGITS)
    layers, context_bytes = library._inspect(report.plan, shared_logger())
    assert [layer["Name"] for layer in layers] == [layer.name for layer in report.layers]
    outputs = {tensor["Name"]: tensor for layer in layers for tensor in layer["Outputs"]}
    assert outputs["logits"]["Dimensions"] == [-1, 10]
    assert outputs["logits"]["Datatype"]
    assert context_bytes == pytest.approx(report.context_bytes, rel=0.01)


@gpu
def test_an_input_may_be_empty(graph):
    model = graph("g (float[n, 3] past, float[1, 3] x) => (float[m, 3] y) { y = Concat<axis = 0>(past, x) }")
    runner = EngineRunner(build_plan(model, shapes={"past": ROWS._replace(min=(0, 3))}))
    assert runner({"past": torch.zeros(0, 3), "x": torch.ones(1, 3)})["y"].tolist() == [[1, 1, 1]]


@gpu
def test_bfloat16_passes_in_and_out(graph):
    runner = EngineRunner(build_plan(graph("g (bfloat16[2] x) => (bfloat16[2] y) { y = Add(x, x) }")))
    x = torch.tensor([1.5, 1e30], dtype=torch.bfloat16)
    torch.testing.assert_close(runner({"x": x})["y"].cpu(), 2 * x, rtol=0, atol=0)


@gpu
def test_an_output_of_unknown_size_gets_its_memory_during_the_run(join_plan, monkeypatch):
    """TensorRT for RTX builds no such output, so an ordinary one's size is hidden from the runner."""
    runner = EngineRunner(join_plan, replay=False)
    monkeypatch.setattr(Context, "_output_shape", lambda *_: (-1, 6))
    batches = [torch.randn(rows, 3) for rows in (8, 1, 5)]
    outputs = [runner({"a": batch, "b": batch})["joined"] for batch in batches]
    for batch, output in zip(batches, outputs, strict=True):
        assert torch.equal(output.cpu(), torch.cat([batch.relu(), batch], 1))


@gpu
def test_an_outputs_size_may_depend_on_the_data(graph):
    if library.is_rtx():
        pytest.skip("needs full TensorRT")
    runner = EngineRunner(build_plan(graph("g (float[4] x) => (int64[1, n] y) { y = NonZero(x) }")))
    found = [runner({"x": torch.tensor(x)})["y"].tolist() for x in ([0.0, 2, 0, 3], [0.0] * 4)]
    assert found == [[[1, 3]], [[]]]
