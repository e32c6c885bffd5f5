import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array


@pytest.fixture
def save(graph, tmp_path):
    """Write a model from ONNX's text format, with a random weight for each named shape."""

    def write(text, *, external=False, **weights):
        model, random = graph(text), np.random.default_rng(0)
        for name, shape in weights.items():
            model.graph.initializer.append(from_array(random.random(shape, np.float32) / 100, name))
        onnx.save(
            model, path := tmp_path / "model.onnx", save_as_external_data=external, location="model.data"
        )
        return path

    return write


@pytest.fixture
def residual(save):
    """`costly` has 49 times the arithmetic of the other convolutions."""
    text = """net (float[batch, 32, 48, 48] x) => (float[batch, 32, 48, 48] y) {
        [first] a = Conv(x, w1)
        [first_relu] b = Relu(a)
        [folded] doubled = Add(w2, w2)
        [costly] c = Conv <pads = [3, 3, 3, 3]> (b, doubled)
        [shortcut] d = Add(c, b)
        [second_relu] e = Relu(d)
        [last] y = Conv(e, w3)
    }"""
    return save(text, external=True, w1=(32, 32, 1, 1), w2=(32, 32, 7, 7), w3=(32, 32, 1, 1))


@pytest.fixture
def in_process(monkeypatch):
    """A worker's process takes seconds to start."""
    monkeypatch.setattr("helpers.workflow.isolation.Worker.call", lambda _, job, *arguments: job(*arguments))
    monkeypatch.setattr("helpers.measure.timing._MOST_A_SECOND", 3)
