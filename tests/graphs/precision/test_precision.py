import logging

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from helpers.backends import open_runner
from helpers.digits import digit_net, load_digits
from helpers.engines import build_plan
from helpers.engines.library import is_rtx
from helpers.errors import InputError, TensorRTError
from helpers.graphs import export_onnx, to_fp16, to_int8, with_precision
from helpers.sessions import SessionRunner

# Each graph, and the operators in it that must come out in FP16.
GRAPHS = {
    "resize by scales": (
        """g (float[1,2,4,4] x) => (float[1,2,8,8] y) <float[4] scales = {1, 1, 2, 2}>
        { y = Resize<mode = "linear">(x, "", scales) }""",
        {"Resize"},
    ),
    "resize by a size computed in floats": (
        """g (float[1,1,2,2051] x) => (float[1,1,2,2051] y) {
            one = Constant<value = float {1}>()
            shape = Shape(x)  real = Cast<to = 1>(shape)  scaled = Mul(real, one)
            size = Cast<to = 7>(scaled)  y = Resize(x, "", "", size) }""",
        {"Resize"},
    ),
    "a constant that is both a scale and an operand": (
        """g (float[1,2,4,4] x) => (float[1,2,8,8] y) <float[4] scales = {1, 1, 2, 2}>
        { z = Mul(x, scales)  y = Resize(z, "", scales) }""",
        {"Mul", "Resize"},
    ),
    "instance normalization": (
        """g (float[1,2,4,4] x) => (float[1,2,4,4] y) <float[2] gain = {1, 2}, float[2] bias = {0, 1}>
        { y = InstanceNormalization(x, gain, bias) }""",
        {"InstanceNormalization"},
    ),
    "layer and batch normalization": (
        """g (float[3,4] x) => (float[3,4] y) <float[4] gain = {1, 2, 3, 4}, float[4] bias = {0, 1, 0, 1}>
        { z = LayerNormalization(x, gain, bias)  y = BatchNormalization(z, gain, bias, bias, gain) }""",
        {"LayerNormalization", "BatchNormalization"},
    ),
    "top k": (
        """g (float[2,8] x) => (float[2,3] best, int64[2,3] places) <int64[1] k = {3}>
        { best, places = TopK(x, k) }""",
        {"TopK"},
    ),
    "casts from uint8 and bool, and where": (
        """g (uint8[2,8] pixels, bool[2,8] wanted) => (float[2,8] y, bool[2,8] bright) <float full = {255}> {
            real = Cast<to = 1>(pixels)  unit = Div(real, full)  weight = Cast<to = 1>(wanted)
            bright = Greater(unit, weight)  y = Where(bright, unit, weight) }""",
        {"Div", "Where"},
    ),
    "an output that another node reads": (
        "g (float[4] x) => (float[4] y, float[4] z) { y = Relu(x)  z = Add(y, x) }",
        {"Relu", "Add"},
    ),
    "names like the converter's own": (
        """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, float[2] w_fp16 = {3, 4}>
        { x_fp16 = Mul(x, w)  y_fp16 = Add(x_fp16, w_fp16)  y = Add(y_fp16, x) }""",
        {"Mul", "Add"},
    ),
    "a constant of a shape": (
        "g (float[4] x) => (float[4] y) { s = Shape(x)  zeros = ConstantOfShape(s)  y = Max(x, zeros) }",
        {"Max"},
    ),
    "an attention mask": (
        """g (float[1,4] x) => (float[1,4] y) <float lowest = {-3.4028234663852886e38}, float half = {0.5}> {
            hidden = Less(x, half)  mask = Cast<to = 1>(hidden)  penalty = Mul(mask, lowest)
            scores = Add(x, penalty)  y = Softmax(scores) }""",
        {"Mul", "Softmax"},
    ),
    "a constant too large for FP16": (
        """g (float[4] x) => (float[4] y) <float million = {1000000}, float thousand = {1000}>
        { big = Mul(x, thousand)  small = Div(big, million)  y = Mul(small, thousand) }""",
        {"Mul"},
    ),
    "an epsilon too small for FP16": (
        """g (float[4] x) => (float[4] y) <float epsilon = {1e-12}>
        { zero = Sub(x, x)  guarded = Max(zero, epsilon)  y = Div(zero, guarded) }""",
        {"Max", "Div"},
    ),
    "branches that read the outer graph": (
        """g (float[4] x, bool flag) => (float[4] y) <float two = {2}> {
            z = Relu(x)
            w = If(flag) <then_branch = a () => (float[4] p) { p = Mul(z, two) },
                          else_branch = b () => (float[4] q) { q = Add(z, two) }>
            y = Sub(w, two) }""",
        {"Relu", "Sub"},
    ),
    "a local function": (
        """g (float[4] x) => (float[4] y) { y = custom.Double(x) }
        <domain: "custom", opset_import: ["": 18]>
        Double (a) => (b) { two = Constant<value_float = 2.0>()  b = Mul(a, two) }""",
        {"Mul"},
    ),
    "already in FP16": ("g (float16[4] x) => (float16[4] y) { y = Relu(x) }", {"Relu"}),
}
each_graph = pytest.mark.parametrize("name", GRAPHS)

LENGTH = """g (float[4] x) => (float[1] y) {
    [square] squares = Mul(x, x)  [add] total = ReduceSum(squares)  [root] y = Sqrt(total) }"""


def sample_inputs(model):
    random = np.random.default_rng(0)
    inputs = {}
    for entry in model.graph.input:
        kind = entry.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [dim.dim_value for dim in kind.shape.dim]
        values = random.random(shape) if dtype.kind == "f" else random.integers(0, 3, shape) * 100
        inputs[entry.name] = torch.from_numpy(np.asarray(values).astype(dtype))
    return inputs


def fp16_operators(model):
    typed = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {entry.name: entry.type.tensor_type.elem_type for entry in (*typed.value_info, *typed.output)}
    return {node.op_type for node in typed.node if types[node.output[0]] == TensorProto.FLOAT16}


def assert_same_results(model, runner):
    inputs = sample_inputs(model)
    expected = SessionRunner(model)(inputs)
    torch.testing.assert_close(runner(inputs), expected, rtol=1e-2, atol=1e-2, check_device=False)


@each_graph
def test_fp16_is_valid_and_computes_the_same(graph, name):
    text, operators = GRAPHS[name]
    model = graph(text)
    converted = to_fp16(model)
    onnx.checker.check_model(converted, full_check=True)
    assert fp16_operators(converted) - {"Cast"} >= operators
    assert_same_results(model, SessionRunner(converted))
    assert model == graph(text)


@pytest.mark.tensorrt
@each_graph
def test_fp16_builds(graph, name):
    assert build_plan(graph(GRAPHS[name][0]), precision="fp16")


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["ort-cuda", pytest.param("tensorrt", marks=pytest.mark.tensorrt)])
@pytest.mark.parametrize("name", ["instance normalization", "top k", "casts from uint8 and bool, and where"])
def test_fp16_computes_the_same_on_a_gpu(graph, name, backend):
    model = graph(GRAPHS[name][0])
    assert_same_results(model, open_runner(model, backend, "fp16"))


@pytest.mark.parametrize("name", ["an attention mask", "an epsilon too small for FP16"])
@pytest.mark.filterwarnings("ignore:overflow")
def test_extreme_constants_make_no_nan_in_true_fp16(graph, name):
    model = graph(GRAPHS[name][0])
    (result,) = ReferenceEvaluator(to_fp16(model)).run(None, {"x": sample_inputs(model)["x"].numpy()})
    assert np.isfinite(result).all()


@pytest.mark.parametrize(("kept", "length"), [([], np.inf), (["add"], np.inf), (["add", "root"], 400)])
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_tensor_between_two_kept_nodes_is_not_rounded(graph, kept, length):
    converted = to_fp16(graph(LENGTH), keep_fp32=kept)
    assert ReferenceEvaluator(converted).run(None, {"x": np.full(4, 200, np.float32)})[0] == length


@pytest.mark.parametrize("operator", ["custom.Mystery", "Mystery"])
def test_an_unknown_operator_keeps_fp32(graph, operator):
    converted = to_fp16(graph(f"g (float[4] x) => (float[4] y) {{ z = Relu(x)  y = {operator}(z) }}"))
    assert [node.op_type for node in converted.graph.node] == ["Cast", "Relu", "Cast", "Mystery"]


def test_an_output_typed_by_an_attribute_stays_valid(graph):
    model = graph("g (float[2,2] x) => (float[2,2] y) { z = Relu(x)  eye = EyeLike(z)  y = Add(z, eye) }")
    onnx.checker.check_model(to_fp16(model), full_check=True)


def test_weights_listed_as_inputs_are_converted(graph):
    model = graph("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }")
    model.ir_version = 3
    model.opset_import[0].version = 9
    converted = to_fp16(model)
    onnx.checker.check_model(converted, full_check=True)
    assert SessionRunner(converted)({"x": torch.ones(2)})["y"].tolist() == [1, 2]


def test_bad_arguments_are_refused(graph):
    with pytest.raises(InputError, match="no node named 'total'"):
        to_fp16(graph(LENGTH), keep_fp32=["total"])
    with pytest.raises(InputError, match="fp32, fp16, bf16 or int8"):
        with_precision(graph(LENGTH), "int4")
    with pytest.raises(InputError, match="not a valid ONNX graph"):
        to_fp16(graph("g (float[4] x) => (float[4] y) { z = Relu(y)  y = Relu(z) }"))


@pytest.fixture(scope="module")
def digits():
    """The exported digit network, its calibration batches and a test batch."""
    train, test = load_digits()
    inputs = {"image": test.images[:200]}
    batches = [{"image": images} for images in train.images[:400].split(200)]
    return export_onnx(digit_net(), inputs, ["logits"]), batches, inputs


def relative_error(model, runner, inputs):
    expected = SessionRunner(model)(inputs)["logits"]
    return (runner(inputs)["logits"].cpu() - expected).norm() / expected.norm()


@pytest.mark.slow
def test_fp16_halves_the_file(digits):
    model, _, _ = digits
    assert to_fp16(model).ByteSize() < 0.52 * model.ByteSize()


@pytest.mark.parametrize(
    ("options", "quantized"),
    [
        ({}, ["Gemm", "Gemm"]),
        ({"convolutions": True}, ["Conv", "Conv", "Gemm", "Gemm"]),
        ({"keep_fp32": ["node_linear_1"]}, ["Gemm"]),
    ],
)
def test_int8_is_symmetric_and_close(digits, options, quantized, caplog):
    model, batches, inputs = digits
    with caplog.at_level(logging.WARNING):
        converted = to_int8(model, iter(batches), **options)
    assert not caplog.records
    onnx.checker.check_model(converted, full_check=True)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in converted.graph.initializer}
    restorers = {node.output[0]: node for node in converted.graph.node if node.op_type == "DequantizeLinear"}
    for node in restorers.values():
        zero_point = constants[node.input[2]]
        assert zero_point.dtype == np.int8 and not zero_point.any()
    readers = [node.op_type for node in converted.graph.node if restorers.keys() >= set(node.input[:2])]
    assert readers == quantized
    assert 0 < relative_error(model, SessionRunner(converted), inputs) < 0.1


def test_calibration_sees_every_batch_and_lifts_an_old_opset(graph):
    model = graph("g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }")
    model.opset_import[0].version = 11
    converted = to_int8(model, [{"x": torch.tensor([[1.0, peak]])} for peak in (2, -254, 3)])
    onnx.checker.check_model(converted, full_check=True)
    scales = {tensor.name: numpy_helper.to_array(tensor) for tensor in converted.graph.initializer}
    assert scales["x_scale"] == pytest.approx(2, rel=0.01)
    assert scales["w_scale"] == pytest.approx([3 / 127, 4 / 127], rel=0.01)


def test_bad_calibration_is_refused(digits, graph):
    model, batches, _ = digits
    with pytest.raises(InputError, match="at least one batch"):
        to_int8(model, [])
    with pytest.raises(InputError, match="inputs are"):
        to_int8(model, [{"picture": batches[0]["image"]}])
    with pytest.raises(InputError, match="could not calibrate"):
        to_int8(model, [{"image": torch.zeros(1, 3)}])
    with pytest.raises(InputError, match="nothing to quantize"):
        to_int8(graph(LENGTH), [{"x": torch.ones(4)}])


@pytest.mark.tensorrt
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_int8_builds(digits, precision):
    model, batches, _ = digits
    assert build_plan(to_int8(model, batches), precision=precision)


@pytest.mark.tensorrt
def test_int8_convolutions_build_only_on_full_tensorrt(digits):
    """Lesson 07 and `to_int8` say so. When a newer TensorRT for RTX builds them, change both."""
    model, batches, _ = digits
    converted = to_int8(model, batches, convolutions=True)
    if is_rtx():
        with pytest.raises(TensorRTError, match="could not build"):
            build_plan(converted)
    else:
        assert build_plan(converted)


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_an_int8_engine_is_close(digits):
    model, batches, inputs = digits
    assert relative_error(model, open_runner(to_int8(model, batches), "tensorrt"), inputs) < 0.1
