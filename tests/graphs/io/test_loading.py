import numpy as np
import onnx
import pytest
import torch

from helpers.engines import build_plan
from helpers.errors import InputError
from helpers.graphs.io.loading import load_model

WEIGHTS = np.arange(512, dtype=np.float32)


@pytest.fixture
def model(graph):
    model = graph("g (float[512] x) => (float[512] y) {y = Add(x, w)}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model


@pytest.fixture
def split(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.data")
    return tmp_path / "model.onnx", tmp_path / "weights.data"


def test_a_loaded_model_is_returned_as_it_is(model):
    assert load_model(model) is model


@pytest.mark.parametrize("name", ["model.onnx", "模型 1.onnx", "model.json"])
def test_the_name_of_the_file_does_not_matter(model, tmp_path, name):
    (tmp_path / name).write_bytes(model.SerializeToString())
    assert load_model(str(tmp_path / name)) == model


def test_external_weights_are_read_in(split):
    path, weights = split
    loaded = load_model(path)
    weights.unlink()
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(loaded.graph.initializer[0]), WEIGHTS)


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"short")])
def test_missing_or_cut_weights(split, damage):
    path, weights = split
    damage(weights)
    with pytest.raises(InputError, match="keeps its weights in another file"):
        load_model(path)


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 a checkpoint", b"<html>Not found</html>"])
def test_a_file_that_is_no_model(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match="is not an ONNX model"):
        load_model(tmp_path / "model.onnx")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_file_is_called_one(tmp_path, zipped):
    torch.save({"weight": torch.ones(3)}, tmp_path / "model.onnx", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=r"it is a PyTorch checkpoint.*Lesson 04"):
        load_model(tmp_path / "model.onnx")


@pytest.mark.tensorrt
def test_a_plan_is_called_one(model, tmp_path):
    (tmp_path / "model.onnx").write_bytes(build_plan(model))
    with pytest.raises(InputError, match="it is a TensorRT plan"):
        load_model(tmp_path / "model.onnx")


def test_a_model_that_was_cut_short(model, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString()[:1000])
    with pytest.raises(InputError, match="cut short"):
        load_model(tmp_path / "model.onnx")


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_model(tmp_path / "absent.onnx")
    with pytest.raises(InputError, match="is a folder"):
        load_model(tmp_path)
