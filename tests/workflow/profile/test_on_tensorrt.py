import json

import numpy as np
import pytest

from helpers.engines import ShapeRange, build_plan
from helpers.errors import InputError
from helpers.graphs.io.loading import open_model
from helpers.graphs.io.tensor_specs import TensorSpec
from helpers.profiling import profile_model
from helpers.workflow.profile.layer_times import Layer
from helpers.workflow.profile.on_tensorrt import build_detailed, describe_layers
from helpers.workflow.profile.profiler import sample_for_engine

RANGES = {"x": ShapeRange(*((batch, 32, 48, 48) for batch in (1, 2, 4)))}
SPECS = [TensorSpec("x", "float32", ("?", 32, 48, 48))]
SIZED = "net (float[12] x, int64[2] size) => (float[a, b] y) { r = Reshape(x, size)  [sine] y = Sin(r) }"


def nodes_of(layers):
    return {name for layer in layers for name in layer.nodes or ()}


def test_what_the_inspector_says_is_joined_to_the_times():
    metadata = "[ONNX Layer: conv]\x1f[ONNX Layer: ONNXTRT_Broadcast_1]\x1e[ONNX Layer: relu]"
    entries = [
        {"Name": "fused", "LayerType": "kgen", "Metadata": metadata},
        {"Name": "copy", "LayerType": "Reformat", "Metadata": ""},
        "bare",
    ]
    assert describe_layers({"copy": 1, "fused": 2, "bare": 3}, json.dumps({"Layers": entries}), []) == [
        Layer("copy", "Reformat", 1, []),
        Layer("fused", "kgen", 2, ["conv", "relu"]),
        Layer("bare", None, 3, None),
    ]


@pytest.mark.tensorrt
def test_a_detailed_build_names_the_nodes(residual):
    built = build_detailed(open_model(residual), RANGES, {}).layers
    assert {"first", "costly", "last"} <= nodes_of(describe_layers({x.name: 1 for x in built}, "", built))


@pytest.mark.tensorrt
def test_a_shape_tensor_takes_its_range_from_the_sample(save):
    assert build_detailed(open_model(save(SIZED)), {}, {"size": np.array([3, 4])}).plan


def test_an_engine_runs_at_its_own_opt_unless_told_otherwise():
    three = np.zeros((3, 32, 48, 48), np.float32)
    choices = [({}, None), ({"x": ShapeRange(*[(4, 32, 48, 48)] * 3)}, None), ({}, {"x": three})]
    assert [len(sample_for_engine(SPECS, RANGES, *choice)["x"]) for choice in choices] == [2, 4, 3]


@pytest.mark.parametrize(
    ("shapes", "inputs", "says"),
    [
        ({"x": ShapeRange(*[(5, 32, 48, 48)] * 3)}, None, "outside"),
        ({"z": RANGES["x"]}, None, "no input named 'z'"),
        ({}, {"x": np.zeros((5, 32, 48, 48), np.float32)}, "outside"),
        ({}, {"x": np.zeros((1, 32, 48, 48))}, "must be float32"),
    ],
)
def test_an_engine_refuses_what_it_was_not_built_for(shapes, inputs, says):
    with pytest.raises(InputError, match=says):
        sample_for_engine(SPECS, RANGES, shapes, inputs)


@pytest.mark.gpu
@pytest.mark.tensorrt
class TestOnAGpu:
    def test_the_command_on_an_onnx_file(self, trtlab, residual):
        status, out, err = trtlab("profile", residual, "--precision", "fp16", "--json")
        assert status == 0, err
        report = json.loads(out)
        assert report["backend"] == "tensorrt" and report["sum_ms"] > 0 and report["call_ms"] > 0
        assert {"first", "costly", "last"} <= nodes_of(Layer(**layer) for layer in report["layers"]), out

    def test_fixed_shapes_are_also_replayed(self, in_process, save):
        profile = profile_model(save("net (float[64] x) => (float[64] y) { y = Sin(x) }"))
        assert profile.replay_ms > 0 and nodes_of(profile.layers) == {"Sin_0"}, profile

    def test_a_detailed_plan_names_its_nodes(self, in_process, residual, tmp_path):
        (plan := tmp_path / "a.engine").write_bytes(build_detailed(open_model(residual), RANGES, {}).plan)
        profile = profile_model(plan, shapes="x:1x32x48x48:3x32x48x48:4x32x48x48")
        assert profile.inputs == {"x": (3, 32, 48, 48)} and "costly" in nodes_of(profile.layers), profile

    def test_a_plain_plan_behind_a_header(self, in_process, residual, tmp_path):
        header = json.dumps({"task": "detect"}).encode()
        content = len(header).to_bytes(4, "little") + header + build_plan(residual, shapes=RANGES)
        (plan := tmp_path / "yolo.engine").write_bytes(content)
        profile = profile_model(plan)
        assert profile.inputs == {"x": (2, 32, 48, 48)} and profile.sum_ms > 0
        assert "does not name its ONNX nodes" in str(profile)

    def test_a_plan_with_a_shape_tensor(self, in_process, save, tmp_path):
        plan = tmp_path / "a.engine"
        plan.write_bytes(build_plan(save(SIZED), shapes={"size": ShapeRange(*[(3, 4)] * 3)}))
        assert profile_model(plan).inputs == {"x": (12,), "size": (2,)}

    def test_a_file_that_is_no_plan(self, in_process, trtlab, tmp_path):
        (plan := tmp_path / "a.engine").write_bytes(b"no plan" * 100)
        status, _, err = trtlab("profile", plan)
        assert status == 2 and "could not load" in err
