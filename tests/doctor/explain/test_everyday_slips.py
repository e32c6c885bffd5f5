"""The mistakes that a learner makes in the lessons, made for real."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

from helpers.doctor.explain import explain
from helpers.graphs.io.loading import load_model
from helpers.sessions import SessionRunner

SLIPS = {
    "tensor-wrong-dtype": [
        "linear(x.double())",
        "conv(digit.byte())",
        "x.long().softmax(0)",
        "x.long().mean()",
        "x[x]",
        "torch.allclose(x, x.half())",
    ],
    "tensor-wrong-device": ["x.to('meta').numpy()"],
    "device-misnamed": ["x.to('gpu')", "x.to('ort-cpu')", "SessionRunner(model, 'gpu')"],
    "tensor-shapes-clash": [
        "conv(digit[0, 0])",
        "conv(digit.expand(1, 3, 28, 28))",
        "linear(x.T)",
        "x + x.T",
        "x.view(4)",
        "x.softmax(2)",
        "x.item()",
        "x.numpy()[5]",
    ],
    "tensor-or-array": [
        "conv(digit.numpy())",
        "x.astype('float32')",
        "x.numpy().argmax(dim=1)",
        "f'{x:.2f}'",
        "SessionRunner(model)({'x': x.numpy()})",
        "session.run(None, {'x': x.numpy()}).argmax()",
    ],
    "tensor-needs-detach": ["linear(x).numpy()"],
    "tensor-not-contiguous": ["x.T.view(6)", "torch.from_numpy(x.numpy()[::-1])"],
    "tensor-as-condition": ["bool(x == x)"],
    "model-in-training-mode": ["nn.BatchNorm1d(3)(x[:1])"],
    "picture-wrong-layout": ["Figure().gca().imshow(digit[0])", "Image.fromarray(digit[0].numpy())"],
    "ort-wrong-call": ["session.run(None, {'x': x})", "session.run('y', {'x': x.numpy()})", "Session(model)"],
    "ort-input-dtype": ["session.run(None, {'x': np.zeros((2, 3))})"],
    "checkpoint-does-not-fit": ["conv.load_state_dict(linear.state_dict())", "conv.state_dict().eval()"],
    "checkpoint-unreadable": ["torch.save(linear, 'whole.pt'); torch.load('whole.pt')"],
    "file-not-found": [
        "Session('a.onnx')",
        "load_model('a.onnx')",
        "torch.load('a.pt')",
        "Image.open('a.png')",
    ],
    "onnx-file-unreadable": ["torch.save(x, 'x.pt'); load_model('x.pt')"],
    "outputs-not-close": ["torch.testing.assert_close(x, x + 1)", "np.testing.assert_allclose([0], [1])"],
    "not-a-path": ["SessionRunner(linear)", "'models' / 'a.onnx'"],
    "name-not-defined": ["engine.num_io_tensors"],
    "python-package-missing": ["import onnx_absent"],
}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "code"), [(kind, code) for kind in SLIPS for code in SLIPS[kind]])
def test_a_slip_is_explained(kind, code, graph, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = graph("g (float[2, 3] x) => (float[2, 3] y) { y = Relu(x) }")
    names = {
        "x": torch.zeros(2, 3),
        "digit": torch.zeros(1, 1, 28, 28),
        "linear": nn.Linear(3, 2),
        "conv": nn.Conv2d(1, 2, 3),
        "model": model,
        "session": ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]),
        "Session": ort.InferenceSession,
        **{thing.__name__: thing for thing in (torch, Figure, SessionRunner, load_model)},
        **{"np": np, "nn": nn, "Image": Image},
    }
    with pytest.raises(Exception) as caught:
        exec(code, names)
    assert [finding.kind for finding in explain(caught.value).findings[:1]] == [kind]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "code", ["x.cuda() + x", "x.cuda().numpy()", "nn.Conv2d(1, 1, 1).cuda()(x)", "nn.Linear(2, 2)(x.cuda())"]
)
def test_a_tensor_left_on_the_other_device(code):
    with pytest.raises((RuntimeError, TypeError)) as caught:
        exec(code, {"x": torch.zeros(1, 1, 2, 2), "nn": nn})
    assert explain(caught.value).findings[0].kind == "tensor-wrong-device"
