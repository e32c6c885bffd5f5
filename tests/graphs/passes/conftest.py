import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from helpers.backends import open_plan
from helpers.engines import ShapeRange, build_plan
from helpers.graphs.passes.registry import rewrite
from helpers.sessions import create_session


@pytest.fixture(scope="session")
def fixed():
    """Fix a model that has exactly these kinds of fault. The result must be valid, and need no more."""

    def apply(model, *kinds):
        before = model.SerializeToString()
        result, faults = rewrite(model)
        assert [fault.kind for fault in faults if fault.change] == list(kinds)
        assert model.SerializeToString() == before
        proto = ir.to_proto(result)
        onnx.checker.check_model(proto, full_check=True)
        assert rewrite(proto)[1] == []
        return proto

    return apply


@pytest.fixture(scope="session")
def run():
    return lambda model, **arrays: create_session(model).run(None, arrays)


@pytest.fixture
def uniform():
    random = np.random.default_rng(0)
    return lambda *shape: random.random(shape, np.float32)


@pytest.fixture
def exported(tmp_path):
    """Export a module with a dynamic batch on its input and its output."""

    def export(module, example, *, dynamo=False, dynamic=True):
        path, axes = tmp_path / "exported.onnx", {"x": {0: "batch"}, "y": {0: "batch"}}
        options = {"dynamic_axes": axes} if dynamic and not dynamo else {}
        names = {"input_names": ["x"], "output_names": ["y"]}
        torch.onnx.export(module.eval(), (example,), path, dynamo=dynamo, verbose=False, **names, **options)
        model = onnx.load(path)
        if dynamic and dynamo:  # It refuses a batch that the code fixes, so people edit the file.
            model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
        return model

    return export


@pytest.fixture(
    params=[pytest.param("build", marks=pytest.mark.tensorrt), pytest.param("run", marks=pytest.mark.gpu)]
)
def on_tensorrt(request, run):
    """Build a model for these inputs. With a GPU, also hold the engine to ORT's CPU provider."""

    def attempt(model, *samples, tolerance=1e-5, replays=False):
        shapes = {
            spec.name: ShapeRange(*(samples[end][spec.name].shape for end in (0, 0, -1)))
            for spec in model.graph.input
            if any(dim.dim_param for dim in spec.type.tensor_type.shape.dim)
        }
        plan = build_plan(model, shapes=shapes)
        assert plan
        if request.param == "build":
            return
        engine = open_plan(plan)
        for sample in samples:
            outputs = engine({name: torch.tensor(array, device="cuda") for name, array in sample.items()})
            for spec, expected in zip(model.graph.output, run(model, **sample), strict=True):
                actual = outputs[spec.name].cpu().numpy()
                np.testing.assert_allclose(actual, expected, atol=tolerance, err_msg=spec.name, strict=True)
        assert engine.replays or not replays

    return attempt


class Suppression(torch.autograd.Function):
    """Exports as `torchvision.ops.nms` does."""

    @staticmethod
    def forward(context, boxes, scores):
        return torch.arange(3)

    @staticmethod
    def symbolic(g, boxes, scores):
        def constant(*values):
            return g.op("Constant", value_t=torch.tensor(values))

        boxes, scores = g.op("Unsqueeze", boxes, constant(0)), g.op("Unsqueeze", scores, constant(0, 1))
        rows = g.op("NonMaxSuppression", boxes, scores, constant(2**63 - 1), constant(0.45))
        return g.op("Squeeze", g.op("Gather", rows, constant(2), axis_i=1), constant(1))


@pytest.fixture
def suppression():
    return Suppression.apply
