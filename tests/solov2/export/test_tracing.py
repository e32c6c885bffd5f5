import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from helpers.sessions import SessionRunner
from helpers.solov2.export.graph import EndToEnd, export_plain, export_solov2
from helpers.solov2.export.tracing import trace
from helpers.solov2.model.config import Config
from helpers.solov2.model.network import SOLOv2
from helpers.workflow.profile.modules import Modules

_NARROW = {f"{part}_channels": 32 for part in ("fpn", "head", "mask_branch", "kernel")}


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.conv, self.norm = function, nn.Conv2d(2, 2, 1, bias=False), nn.BatchNorm2d(2)
        self.norm(torch.rand(4, 2, 3, 3) * 9)

    def forward(self, x):
        return [self.function(self, x)]


@pytest.mark.parametrize(
    ("export", "norm", "exhaustive", "shape"),
    [(export_solov2, "batch", False, (64, 96)), (export_plain, "group", True, (96, 64))],
)
def test_the_graph_computes_what_pytorch_does(export, norm, exhaustive, shape):
    torch.manual_seed(0)
    model = SOLOv2(Config(("a", "b"), grids=(24, 16, 5, 3, 2), norm=norm, exhaustive=exhaustive, **_NARROW))
    image = torch.randint(256, (2, *shape, 3), dtype=torch.uint8)
    with torch.no_grad():
        model(image.permute(0, 3, 1, 2).float())  # Gives it batch statistics.
        model.mask_head.conv_cls.bias.zero_()
        model.mask_head.conv_cls.weight.mul_(10)
        graph = export(model, shape, 2)
        assert model.training
        expected = EndToEnd(model, shape).eval()(image)
    onnx.checker.check_model(graph, full_check=True)
    assert expected[0][:, :5].min() > 0
    for found, wanted in zip(SessionRunner(graph)({"image": image}).values(), expected, strict=True):
        torch.testing.assert_close(found[:, :5], wanted[:, :5], atol=1e-4, rtol=1e-3)
    [first, *_] = (node.name for node in graph.graph.node if node.op_type == "Conv")
    assert Modules(graph.graph).of_layer([first]) == "model.backbone.conv1"


@pytest.mark.parametrize(
    ("function", "operators"),
    [
        (lambda m, x: m.norm(m.conv(F.pad(x, (1, 0, 2, 3)))), "Conv"),
        (lambda m, x: m.conv(F.pad(x, (1, 0, 0, 0), mode="replicate")), "Pad Conv"),
        (lambda m, x: m.norm(m.conv(x)) + m.conv(x), "Conv BatchNormalization Add"),
        (lambda m, x: m.conv(m.norm(m.conv(x))), "Conv BatchNormalization Conv"),
    ],
)
def test_a_convolution_takes_in_its_neighbours_only_where_that_changes_nothing(function, operators):
    module, x = Calling(function).eval(), torch.rand(1, 2, 3, 4)
    graph = trace(module, {"x": x}, ["y"])
    assert [node.op_type for node in graph.graph.node] == operators.split()
    torch.testing.assert_close(SessionRunner(graph)({"x": x})["y"], module(x)[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x if x.sum(0) else x + 1,
        lambda m, x: x.mT,
        lambda m, x: x[0],
        lambda m, x: x.add_(1),
        lambda m, x: F.interpolate(x, (5, 5), mode="bilinear", align_corners=True),
    ],
)
def test_what_has_no_translation_is_refused(function):
    with pytest.raises(NotImplementedError, match="no translation"):
        trace(Calling(function), {"x": torch.rand(1, 2, 3, 4)}, ["y"])
