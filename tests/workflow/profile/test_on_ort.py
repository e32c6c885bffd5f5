import json

import numpy as np
import pytest

from helpers.base.gpu import gpu_usable
from helpers.profiling import profile_model
from helpers.workflow.profile.layer_times import Layer, Profile, median_times

NODES = ["costly", "first", "first_relu", "last", "second_relu", "shortcut"]
no_gpu = pytest.mark.skipif(gpu_usable(), reason="tries a machine with no GPU")


def on_cpu(path, **options):
    return profile_model(path, backend="ort-cpu", **options)


def groups(profile):
    return [layer.nodes for layer in profile.layers if layer.nodes]


@pytest.mark.slow
def test_the_command_gives_versioned_json_and_leaves_no_file(trtlab, residual, monkeypatch):
    monkeypatch.chdir(residual.parent)
    before = set(residual.parent.iterdir())
    status, out, err = trtlab("profile", "model.onnx", "--backend", "ort-cpu", "--json")
    report = json.loads(out)
    assert (status, err, set(residual.parent.iterdir())) == (0, "", before)
    assert (report["format_version"], report["backend"], report["model"]) == (1, "ort-cpu", "model.onnx")
    assert report["sum_ms"] == pytest.approx(sum(layer["ms"] for layer in report["layers"]))
    assert report["call_ms"] > 0 and report["replay_ms"] is None
    assert sorted(node for layer in report["layers"] for node in layer["nodes"]) == NODES


def test_fused_nodes_go_to_the_layer_that_took_them_in(in_process, residual):
    found = groups(on_cpu(residual))
    assert (found[0], found[-1]) == (["first", "first_relu"], ["last"])
    assert [name for group in found[1:-1] for name in group] == ["costly", "shortcut", "second_relu"]


def test_each_branch_of_a_sum_keeps_its_own_nodes(in_process, save):
    text = """net (float[1, 32, 8, 8] x) => (float[1, 32, 8, 8] y) {
        [main] a = Conv(x, w1)
        [norm] b = BatchNormalization(a, s, s, s, s)
        [side] c = Conv(x, w2)
        [side_norm] d = BatchNormalization(c, s, s, s, s)
        [sum] e = Add(b, d)
        [relu] y = Relu(e)
    }"""
    found = groups(on_cpu(save(text, w1=(32, 32, 1, 1), w2=(32, 32, 1, 1), s=(32,))))
    assert sorted(group[:2] for group in found if len(group) > 1 and "norm" in group[1]) == [
        ["main", "norm"],
        ["side", "side_norm"],
    ]
    assert sum(map(len, found)) == 6


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_activation_between_convolutions_is_not_given_to_the_next(in_process, save, precision):
    text = """net (float[1, 32, 8, 8] x) => (float[1, 32, 4, 4] y) {
        [conv] a = Conv(x, w)
        [gate] b = Sigmoid(a)
        [silu] c = Mul(a, b)
        [next] d = Conv(c, w)
        [pool] y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
    }"""
    found = groups(on_cpu(save(text, w=(32, 32, 1, 1)), precision=precision))
    assert (found[0], *found[-2:]) == (["conv"], ["next"], ["pool"])
    assert found[1:-2] in ([["gate", "silu"]], [["gate"], ["silu"]])  # ORT fuses the two only in FP32.


def test_unnamed_nodes_are_named_by_their_place(in_process, save):
    text = "net (float[2, 8] x) => (float[2, 8] y) { a = MatMul(x, w)  b = Add(a, c)  y = Softmax(b) }"
    assert groups(on_cpu(save(text, w=(8, 8), c=(8,)))) == [["MatMul_0", "Add_1"], ["Softmax_2"]]


def test_a_loop_is_one_layer_and_its_body_is_not_counted_again(in_process, save):
    text = """net (float[4] x) => (float[4] y) <int64 turns = {5}, bool yes = {1}> {
        [before] a = Neg(x)
        [loop] y = Loop <body = step (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
            on = Identity(go)
            w = Sin(v)
        }> (turns, yes, a)
    }"""
    assert [(layer.kind, layer.nodes) for layer in on_cpu(save(text)).layers] == [
        ("Neg", ["before"]),
        ("Loop", ["loop"]),
    ]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_converted_model_is_told_in_the_files_own_nodes(in_process, residual, precision):
    inputs = {"x": np.random.default_rng(0).random((1, 32, 48, 48), np.float32)}
    profile = on_cpu(residual, precision=precision, inputs=inputs)
    assert (
        {"first", "costly", "last"}
        <= {name for group in groups(profile) for name in group}
        <= {*NODES, "folded"}
    )
    assert profile.precision == precision


def test_int8_keeps_the_names_of_what_it_quantized(in_process, save):
    path = save("net (float[2, 64] x) => (float[2, 64] y) { [product] y = MatMul(x, w) }", w=(64, 64))
    profile = on_cpu(path, precision="int8", inputs={"x": np.ones((2, 64), np.float32)})
    assert groups(profile) == [["product"]] and len(profile.layers) > 1


def test_weights_that_stay_on_disk(in_process, residual, monkeypatch):
    monkeypatch.setattr("helpers.graphs.io.external_data.LARGE_MODEL_BYTES", 1)
    assert sorted(name for group in groups(on_cpu(residual)) for name in group) == NODES


def test_the_shape_is_that_of_the_inputs_or_opt_or_a_guess(in_process, residual, tmp_path):
    np.save(file := tmp_path / "x.npy", np.zeros((3, 32, 48, 48), np.float32))
    ranged = "x:1x32x48x48:2x32x48x48:9000000x32x48x48"
    profiles = [on_cpu(residual, **o) for o in ({"inputs": file, "shapes": ranged}, {"shapes": ranged}, {})]
    assert [profile.inputs["x"][0] for profile in profiles] == [3, 2, 1]
    assert ["guessed for batch" in str(profile) for profile in profiles] == [False, False, True]


@no_gpu
def test_the_default_backend_is_named_with_its_reason(in_process, trtlab, residual):
    status, out, _ = trtlab("profile", residual)
    assert status == 0 and "on ort-cpu" in out and "TensorRT cannot run here" in out


@pytest.mark.parametrize(
    ("name", "content", "flags", "says"),
    [
        ("a.onnx", b"", [], "it is empty"),
        ("a.onnx", b"not a model", [], "not an ONNX model"),
        ("a.pt", b"PK\x03\x04", [], "PyTorch checkpoint"),
        ("a.engine", b"ftrt", ["--backend", "ort-cpu"], "only TensorRT runs"),
        ("a.engine", b"ftrt", ["--precision", "fp16"], "precision is settled"),
        pytest.param("a.engine", b"other", [], "needs an NVIDIA GPU", marks=no_gpu),
        pytest.param("a.bin", b"ftrt", [], "can be profiled on the CPU", marks=no_gpu),
        pytest.param("a.bin", b'\x08\0\0\0{"a": 1}ftrt', [], "needs an NVIDIA GPU", marks=no_gpu),
        pytest.param("model.onnx", None, ["--backend", "tensorrt"], "needs an NVIDIA GPU", marks=no_gpu),
        ("missing.onnx", None, [], "does not exist"),
        ("model.onnx", None, ["--shape", "z:1:1:1"], "no input named 'z'"),
        ("model.onnx", None, ["--shape", "x:1x2"], "NAME:MIN:OPT:MAX"),
        ("model.onnx", None, ["--inputs", "missing.npz"], "does not exist"),
        ("model.onnx", None, ["--precision", "int8"], "real data"),
        ("model.onnx", None, ["--keep-fp32", "first"], "needs a lower precision"),
    ],
)
def test_bad_input_gets_one_line(in_process, trtlab, residual, name, content, flags, says):
    if content is not None:
        residual.with_name(name).write_bytes(content)
    status, out, err = trtlab("profile", residual.with_name(name), *flags)
    assert (status, out, err.count("\n")) == (2, "", 1) and says in err


def test_a_model_that_does_not_run_fails_with_the_next_step(in_process, trtlab, save):
    path = save("net (float[4] x) => (float[4] y) { y = custom.Mystery(x) }")
    status, _, err = trtlab("profile", path, "--backend", "ort-cpu")
    assert status == 1 and "Mystery" in err and "trtlab check" in err


def test_a_layers_time_is_the_median_of_its_totals():
    calls = [[("a", 1), ("b", 1), ("b", 2)], [("a", 90), ("b", 4)], [("a", 2), ("b", 5), ("rare", 7)]]
    assert median_times(calls) == {"a": 2, "b": 4, "rare": 0}


def test_the_text_puts_the_slowest_first_and_loses_no_time():
    layers = [Layer(f"layer{ms}", "Conv", ms, [f"node{ms}"]) for ms in range(1, 25)]
    facts = {"backend": "ort-cpu", "runtime": "", "device": "", "inputs": {}, "calls": 3}
    lines = [line.split() for line in str(Profile(**facts, call_ms=400, layers=layers)).splitlines()]
    assert lines[5] == ["24.000", "8.0%", "layer24", "Conv", "node24"]
    assert lines[25][:4] == ["10.000", "3.3%", "4", "more,"]
    assert "300.000" in lines[27] and "400.000" in lines[28]
