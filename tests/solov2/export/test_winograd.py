import pytest
import torch
from torch import nn

from helpers.graphs import export_onnx
from helpers.sessions import SessionRunner
from helpers.solov2.export.winograd import with_winograd


class Layers(nn.ModuleList):
    def forward(self, x, smaller):
        return *(layer(x) for layer in self), self[0](smaller)


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    layers = Layers(
        [
            nn.Conv2d(128, 136, 3, padding=1),
            nn.Conv2d(128, 128, 3, padding=1, bias=False),
            # The rest must stay convolutions.
            nn.Conv2d(128, 128, 3, padding=1, stride=2),
            nn.Conv2d(128, 128, 3, padding=2, dilation=2),
            nn.Conv2d(128, 128, 3, padding=1, groups=2),
            nn.Conv2d(128, 128, 3),
            nn.Conv2d(128, 64, 3, padding=1),
            nn.Conv2d(128, 128, 1),
        ]
    )
    inputs = {"x": torch.randn(2, 128, 25, 30), "smaller": torch.randn(1, 128, 20, 23)}
    graph = export_onnx(layers, inputs, [f"y{index}" for index in range(len(layers) + 1)])
    return layers, inputs, with_winograd(graph)


def test_the_results_are_the_same(case):
    layers, inputs, graph = case
    for ours, expected in zip(SessionRunner(graph)(inputs).values(), layers(**inputs), strict=True):
        torch.testing.assert_close(ours, expected, rtol=0, atol=1e-4)


def test_only_plain_wide_convolutions_are_replaced(case):
    *_, graph = case
    kept = [node.output[0] for node in graph.graph.node if node.op_type == "Conv"]
    assert kept == ["y2", "y3", "y4", "y5", "y6", "y7"]


def test_shared_weights_are_transformed_once(case):
    *_, graph = case
    transformed = [node for node in graph.graph.node if node.op_type == "MatMul"]
    assert len(transformed) == 3 * 3 + 2  # Three products for each use, and one for each set of weights.
