"""Unusual models that must pass. With a GPU, each engine is also held to ORT's CPU provider."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from helpers.base.gpu import gpu_usable
from helpers.checking import check_model
from helpers.engines import EngineRunner, ShapeRange, build_plan
from helpers.engines.plan_files import rebuild_advice
from helpers.graphs.io import external_data as weights
from helpers.graphs.io.tensor_specs import TensorSpec
from helpers.workflow.preparation.samples import choose_shapes, make_samples

pytestmark = pytest.mark.tensorrt

RESIZE = """g (float[1, 1, 4, 4] x, int64[2] size) => (float[1, 1, h, w] y) <int64[2] front = {1, 1}> {
    sizes = Concat<axis = 0>(front, size)
    y = Resize<mode = "linear">(x, "", "", sizes)
}"""
DECODER = """g (float[batch_size, sequence_length, 4] x, int64[batch_size, total] mask,
    float[batch_size, past_sequence_length, 4] past_key)
=> (float[batch_size, sequence_length, total] scores, float[batch_size, total, 4] present)
<int64[1] one = {1}> {
    present = Concat<axis = 1>(past_key, x)
    keys = Transpose<perm = [0, 2, 1]>(present)
    raw = MatMul(x, keys)
    seen = Cast<to = 1>(mask)
    rows = Unsqueeze(seen, one)
    scores = Mul(raw, rows)
}"""
PRODUCT = "g (float[n, 32] x) => (float[n, 16] y) { p = MatMul(x, w) y = Relu(p) }"
PAIR = "g (float[n, m] a, float[n, m] b) => (float[n, m] y) { y = Add(a, b) }"
CASES = {
    "size": (RESIZE, "--shape size:2x2:6x8:20x30"),
    "bf16-inputs": ("g (bfloat16[n, 8] x) => (bfloat16[n, 8] y) { y = Mul(x, x) }", "--shape x:1x8:2x8:5x8"),
    "to-bf16": (PRODUCT, "--precision bf16"),
    "to-int8": (PRODUCT, "--precision int8 --inputs rows.npy --shape x:1x32:8x32:16x32"),
    "decoder": (DECODER, ""),
    "shared-range": (PAIR, "--shape a:1x8:4x32:8x128"),
    "overflow": (
        """g (float[n, 32] x) => (float[n, 32] y) <float[1] k = {900}> {
            u = Mul(x, k) s = Mul(u, u) y = Sqrt(s)
        }""",
        "--precision fp16 --inputs rows.npy",
    ),
    "loose-names": (
        "g (float[1, 1, n] x) => (float[1, 1, n] y) { y = MaxPool<kernel_shape = [2], strides = [2]>(x) }",
        "--shape x:1x1x4:1x1x8:1x1x16",
    ),
}


@pytest.fixture
def write(save):
    def write(text, total="past_sequence_length + sequence_length"):
        model = onnx.load(save(text))
        random = np.random.default_rng(0)
        if text == PRODUCT:
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(random.random((32, 16), "f") - 0.5, "w")
            )
        for value in (*model.graph.input, *model.graph.output):
            for size in (size for size in value.type.tensor_type.shape.dim if size.dim_param == "total"):
                size.dim_param = total
        onnx.save(model, "model.onnx")
        np.save("rows.npy", random.normal(size=(40, 32)).astype("f"))
        return "model.onnx"

    return write


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("engine_runs", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_it_passes(check, write, case, engine_runs):
    if gpu_usable() != engine_runs:
        pytest.skip("the GPU's test covers this")
    text, flags = CASES[case]
    report = check(write(text), *flags.split(), "-o", "m.engine")
    assert report["passed"], report
    assert Path("m.engine").stat().st_size == report["engine_bytes"]
    if engine_runs:
        engine = report["runs"][-1]
        assert (engine["status"], len(engine["parity"])) == ("passed", len(report["outputs"]))
        assert engine["repeatability"]["calls"] > 10


@pytest.mark.parametrize("total", ["sequence_length+past_sequence_length", "total_sequence_length"])
def test_a_masks_length_follows_from_the_caches(check, write, total):
    flags = ["--shape", "x:1x1x4:1x2x4:2x5x4", "--shape", "past_key:1x0x4:1x3x4:2x9x4"]
    report = check(write(DECODER, total), *flags)
    assert report["passed"], report
    assert report["profile"]["mask"] == {"min": [1, 1], "opt": [1, 5], "max": [2, 14]}


def test_a_mask_that_the_exporter_named_apart_still_covers_the_cache():
    specs = [
        TensorSpec("input_ids", "int64", ("s1", "s2")),
        TensorSpec("attention_mask", "int64", ("s3", "s4")),
        TensorSpec("past_key", "float32", ("s1", 2, "s5", 16)),
    ]
    assert choose_shapes(specs, {}, None)[0]["attention_mask"] == ((1, 1), (1, 17), (1, 40))


@pytest.mark.parametrize(
    ("text", "flags", "shapes"),
    [
        (PAIR, "--shape a:1x8:4x32:8x128", ["b:1x8:4x32:8x128"]),
        (DECODER, "", ["mask:1x1:1x17:1x40"]),
        (RESIZE, "--shape size:2x2:6x8:20x30", ["size:2x2:6x8:20x30"]),
    ],
    ids=["shared", "decoder", "size"],
)
def test_build_settles_the_other_ranges(trtlab, write, text, flags, shapes):
    assert trtlab("build", write(text), *flags.split())[0] == 0
    assert set(shapes) <= set(json.loads(Path("model.engine.trtlab.json").read_text())["shapes"])


def test_build_asks_for_the_values_of_a_size_or_reads_them(trtlab, write):
    status, _, errors = trtlab("build", write(RESIZE))
    assert (status, "--shape size:" in errors) == (2, True)
    np.savez("size.npz", x=np.ones((1, 1, 4, 4), "f"), size=np.array([6, 9]))
    assert trtlab("build", "model.onnx", "--inputs", "size.npz")[0] == 0
    assert "--inputs" in rebuild_advice("model.engine")


def test_the_accuracy_loss_of_int8_is_measured(write):
    report = check_model(write(PRODUCT), precision="int8", inputs="rows.npy")
    assert 1e-4 < report.runs[1].parity[0].error < 0.05
    assert 0 <= report.runs[1].top_changes["y"] < 0.05
    assert "good enough? yes" in str(report)
    assert "--inputs rows.npy" in report.next_steps[-1]


def test_weights_that_stay_on_disk_are_built_and_run(write, monkeypatch):
    monkeypatch.setattr(weights, "LARGE_MODEL_BYTES", 1)
    monkeypatch.setattr(weights, "SMALL_WEIGHT_BYTES", 1)
    onnx.save(onnx.load(write(PRODUCT)), "large.onnx", save_as_external_data=True, size_threshold=0)
    shapes = {"x": ShapeRange((1, 32), (2, 32), (2, 32))}
    for precision in ("fp32", "fp16", "bf16"):
        assert build_plan("large.onnx", shapes=shapes, precision=precision)


def test_real_data_is_tiled_and_cut_to_each_end():
    specs, rows = [TensorSpec("x", "int64", ("n", 1))], np.array([[7], [8]])
    samples = make_samples(specs, {"x": ShapeRange((1, 1), (2, 1), (5, 1))}, {"x": rows})
    assert [sample["x"].ravel().tolist() for sample in samples] == [[7, 8], [7], [7, 8, 7, 8, 7]]


@pytest.mark.gpu
def test_an_engine_follows_the_values_of_a_size(write):
    engine = EngineRunner(build_plan(write(RESIZE), shapes={"size": ShapeRange((2, 2), (6, 8), (20, 30))}))
    for size in ([3, 5], [20, 7]):
        resized = engine({"x": torch.ones(1, 1, 4, 4), "size": torch.tensor(size)})["y"]
        assert torch.allclose(resized.cpu(), torch.ones(1, 1, *size))
        assert list(resized.shape[2:]) == size


@pytest.mark.tensorrt
def test_check_says_what_it_rewrote_for_the_builder(save, trtlab):
    model = save("g (float[2, 8] x) => (float[2, 8] y) { [head] y = LogSoftmax (x) }")
    status, output, _ = trtlab("check", model)
    assert status == 0
    assert "Rewrote LogSoftmax 'head'" in output
