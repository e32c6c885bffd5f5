"""A second start must find the first one's work, and only for the same weights and settings."""

import shutil
import sys

import pytest
import torch

from helpers.base.children import our_import_path, run_child
from helpers.errors import InputError
from helpers.solov2 import load_weights, open_segmenter
from helpers.solov2.inference import runners
from helpers.solov2.inference.runners import cached_plan
from helpers.solov2.weights import files, save_weights
from helpers.solov2.weights.files import Weights

_WARM = """
import sys
import helpers.cli.segment
assert "torch" not in sys.modules, "flags are read first"
import helpers.solov2.segmenting
from helpers.solov2.inference.runners import Weights, cached_plan

plan = cached_plan(Weights(sys.argv[1]), 64, 1, "fp16")
print(plan, {"onnx", "onnxruntime", "requests"} & set(sys.modules))
"""


@pytest.fixture
def builds(tmp_path, monkeypatch):
    built = []

    def build_plan(graph, precision):
        built.append(precision)
        return b"plan %d" % len(built)

    monkeypatch.setenv("TRTLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("helpers.engines.building.build_plan", build_plan)
    monkeypatch.setattr("helpers.solov2.export.graph.export_solov2", lambda *_: None)
    return built


@pytest.fixture
def file(small_weights, tmp_path):
    return shutil.copy(small_weights, tmp_path / "weights.safetensors")


def retrain(file):
    model = load_weights(file)
    model.mask_head.conv_cls.bias.data += 1
    save_weights(model, file)


@pytest.mark.tensorrt
def test_a_cached_plan_needs_neither_the_model_nor_onnx(builds, file, monkeypatch):
    assert cached_plan(Weights(file), 64, 1, "fp16") == b"plan 1"
    for name, value in our_import_path().items():
        monkeypatch.setenv(name, value)
    child = run_child([sys.executable, "-c", _WARM, file])
    assert child.stdout == "b'plan 1' set()\n", child.stderr
    monkeypatch.setattr(files, "SOLOv2", None)
    assert cached_plan(again := Weights(file), 64, 1, "fp16") == b"plan 1"
    assert again.classes == ("red", "blue")


@pytest.mark.tensorrt
def test_each_setting_and_each_content_has_its_own_plan(builds, file):
    weights = Weights(file)
    for settings in [(64, 1, "fp16"), ((64, 96), 1, "fp16"), (64, 2, "fp16"), (64, 1, "fp32")]:
        cached_plan(weights, *settings)
    weights.score_threshold = 0.9
    cached_plan(weights, 64, 1, "fp16")
    assert weights.model().score_threshold == 0.9
    retrain(file)
    assert cached_plan(Weights(file), 64, 1, "fp16") == b"plan 6"


def test_weights_stay_those_that_were_read_and_bad_ones_are_refused_at_once(builds, file):
    before = Weights(file).model().mask_head.conv_cls.bias
    unopened = Weights(file)
    retrain(file)
    assert torch.equal(unopened.model().mask_head.conv_cls.bias, before)
    before.data[0] = torch.nan
    tensors, header = files.read_stored(file)
    files.write_stored(file, tensors | {"mask_head.conv_cls.bias": before}, header)
    for _ in range(2):
        with pytest.raises(InputError, match="not finite"):
            Weights(file)


@pytest.mark.tensorrt
def test_with_a_gpu_the_cached_plan_is_loaded_and_run_once_ahead(builds, file, monkeypatch):
    calls = []

    def load(plan, replay):
        return lambda inputs: calls.append((plan, replay, inputs["image"].shape))

    monkeypatch.setattr(runners, "gpu_usable", lambda: True)
    monkeypatch.setattr(runners, "require_gpu", lambda _: None)
    monkeypatch.setattr(runners, "EngineRunner", load)
    for _ in range(2):
        segmenter = open_segmenter(weights=file, long_side=128, batch=2)
        assert segmenter.prepare(90, 160) == (96, 128)
    assert segmenter.runs_on == "tensorrt in FP16"
    assert calls == [(b"plan 1", True, (2, 96, 128, 3))] * 2
    assert builds == ["fp16"]
