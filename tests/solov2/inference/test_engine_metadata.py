"""Class names and the threshold go from the weights, through the ONNX file, to an engine's results."""

import json
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

from helpers.assets import PERSON_WEIGHTS
from helpers.engines.plan_files import BuildOptions, read_sidecar, sidecar_path, write_plan
from helpers.errors import InputError
from helpers.runner import TorchRunner
from helpers.solov2 import load_weights, open_segmenter
from helpers.solov2.export.graph import OUTPUT_NAMES, EndToEnd
from helpers.solov2.export.metadata import metadata_props
from helpers.solov2.inference import segmenter
from helpers.solov2.weights import save_weights

pytestmark = pytest.mark.tensorrt

PROPS = {"trtlab.classes": '["balloon", "\\u72d7"]', "trtlab.score_threshold": "0.4"}


@pytest.fixture
def onnx_file(graph, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(props, kind="float"):
        model = graph(f"g ({kind}[2, 4] x) => ({kind}[2, 4] y) {{ y = Neg(x) }}")
        onnx.helper.set_model_props(model, props)
        onnx.save(model, "m.onnx")
        return "m.onnx"

    return write


@pytest.fixture
def eager_model(small_weights):
    """Untrained, but sure that each cell holds its first class."""
    model = load_weights(small_weights).requires_grad_(False)
    model.mask_head.conv_cls.bias[0] = model.mask_head.conv_kernel.bias[:] = 9
    model.mask_head.mask_feature_head.conv_pred.bn[0].bias[:] = 1
    return model


@pytest.fixture
def engine(onnx_file, eager_model, monkeypatch):
    """Write a sidecar with these properties. PyTorch stands in for the engine, which would need a GPU."""
    runner = TorchRunner(EndToEnd(eager_model, 64), OUTPUT_NAMES, "cpu")
    runner.input_names, runner.output_names = ["image"], list(OUTPUT_NAMES)
    runner.engine = SimpleNamespace(get_tensor_shape=lambda name: (1, 64, 64, 3))
    monkeypatch.setattr(segmenter, "EngineRunner", lambda path, replay: runner)

    def write(props):
        write_plan("m.engine", b"plan", BuildOptions(onnx_file(props), "fp16", {}))
        return "m.engine"

    return write


@pytest.mark.slow
def test_export_writes_the_names_and_the_threshold(trtlab, small_weights, tmp_path):
    export = "export", "--weights", small_weights, "--size", 64, "-o", tmp_path / "m.onnx"
    assert trtlab(*export, "--score-threshold", 30)[0] == 2
    assert trtlab(*export, "--score-threshold", 0.3)[0] == 0
    props = {entry.key: entry.value for entry in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert props == {"trtlab.classes": '["red", "blue"]', "trtlab.score_threshold": "0.3"}
    assert metadata_props(load_weights()) == {
        "trtlab.classes": '["person"]',
        "trtlab.score_threshold": "0.65",
    }


@pytest.mark.slow
@pytest.mark.parametrize(("command", "precision"), [("build", "fp32"), ("build", "fp16"), ("check", "fp16")])
def test_each_way_to_a_plan_keeps_them(trtlab, onnx_file, command, precision):
    model = onnx_file(PROPS | {"author": "somebody"})
    assert trtlab(command, model, "-o", "m.engine", "--precision", precision)[0] == 0
    assert read_sidecar("m.engine").metadata == PROPS


@pytest.mark.slow
def test_fix_keeps_them(trtlab, onnx_file):
    assert trtlab("fix", onnx_file(PROPS, "double"), "-o", "fixed.onnx")[0] == 0
    assert trtlab("build", "fixed.onnx")[0] == 0
    assert read_sidecar("fixed.engine").metadata == PROPS


def test_an_engine_has_its_own_names_and_threshold_unless_one_is_given(engine):
    opened = open_segmenter(engine=engine(PROPS))
    assert (opened.classes, opened.score_threshold) == (("balloon", "狗"), 0.4)
    assert open_segmenter(engine="m.engine", score_threshold=0).score_threshold == 0


@pytest.mark.parametrize("sidecar", ["released", "none"])
def test_an_engine_with_no_names_numbers_its_classes(trtlab, engine, tiny_clip, caplog, sidecar):
    file = sidecar_path(engine({}))
    released = ("format_version", "sha256", "size", "target", "model", "precision", "shapes")
    file.write_text(json.dumps({key: json.loads(file.read_text())[key] for key in released}))
    if sidecar == "none":
        file.unlink()
    assert trtlab("segment", tiny_clip(Path("in.mp4"), 2), "--engine", "m.engine", "--results", "r")[0] == 0
    assert {json.loads(line)["label"] for line in Path("r").read_text().splitlines()} == {"class 0"}
    assert "give its --weights" in caplog.text
    named = open_segmenter(engine="m.engine", weights=PERSON_WEIGHTS)
    assert (named.classes, named.score_threshold) == (("person",), 0.65)


def test_weights_must_have_the_engines_classes(engine, small_weights):
    with pytest.raises(InputError, match="other classes"):
        open_segmenter(engine=engine(PROPS), weights=small_weights)
    same = engine(PROPS | {"trtlab.classes": '["red", "blue"]'})
    assert open_segmenter(engine=same, weights=small_weights).score_threshold == 0.4


@pytest.mark.parametrize(
    ("key", "value"),
    [("classes", "cat"), ("classes", "[]"), ("classes", "[1]"), ("score_threshold", "nan")],
)
def test_damaged_metadata_is_named(engine, key, value):
    with pytest.raises(InputError, match=f"m.engine.trtlab.json has a damaged trtlab.{key}"):
        open_segmenter(engine=engine({f"trtlab.{key}": value}))


def test_evaluate_matches_an_engines_classes_by_name(trtlab, engine, eager_model, squares):
    save_weights(eager_model, "eager.safetensors")
    evaluate = "evaluate", squares, squares.parent, "--json"
    by_weights = trtlab(*evaluate, "--weights", "eager.safetensors", "--backend", "torch", "--size", 64)[1]
    assert json.loads(by_weights)["thresholds"][0]["false_positives_per_image"] > 0
    assert trtlab(*evaluate, "--engine", engine(metadata_props(eager_model)))[:2] == (0, by_weights)
    status, _, error = trtlab(*evaluate, "--engine", engine({}))
    assert (status, "knows no names" in error) == (2, True)


@pytest.mark.gpu
def test_a_real_engine_names_its_own_classes(trtlab, eager_model, squares, monkeypatch):
    monkeypatch.chdir(squares.parent)
    save_weights(eager_model, "eager.safetensors")
    assert trtlab("export", "--weights", "eager.safetensors", "--size", 64)[0] == 0
    assert trtlab("build", "solov2.onnx", "--precision", "fp16")[0] == 0
    assert trtlab("segment", "0.png", "--engine", "solov2.engine", "--results", "r")[0] == 0
    assert {json.loads(line)["label"] for line in Path("r").read_text().splitlines()} == {"red"}
    status, printed, _ = trtlab("evaluate", squares, ".", "--engine", "solov2.engine", "--json")
    assert (status, json.loads(printed)["backend"]) == (0, "tensorrt")
