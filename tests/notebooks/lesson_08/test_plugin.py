"""The plugin's methods, called by hand. No engine is involved."""

import gc

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from helpers.book.runtime.needs import machine_has
from helpers.engines import import_tensorrt
from helpers.engines.library import is_rtx

pytestmark = pytest.mark.tensorrt


@pytest.fixture
def cells(lesson):
    return lesson("plugin")


def offer(trt, shape=(1, 1, 8, 8), dtype="FLOAT", layout="LINEAR"):
    tensor = trt.DynamicPluginTensorDesc()
    tensor.desc.dims = trt.Dims(shape)
    tensor.desc.type, tensor.desc.format = getattr(trt.DataType, dtype), getattr(trt.TensorFormat, layout)
    return tensor


@pytest.mark.parametrize(("factor", "expected"), [(1, [5, 3, 24, 36]), (3, [5, 3, 8, 12]), (4, [5, 3, 6, 9])])
def test_shape_inference(cells, monkeypatch, factor, expected):
    # DimsExprs takes only real expressions, which exist only during a build.
    monkeypatch.setattr(cells.trt, "DimsExprs", list)
    plugin = cells.ShrinkPlugin(factor)
    assert plugin.get_output_shapes([[5, 3, 24, 36]], [], cells.Calculator()) == [expected]
    assert plugin.get_output_data_types([cells.trt.float32]) == [cells.trt.float32]
    assert plugin.num_outputs == 1


@pytest.mark.parametrize("pos", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "layout", "accepted"),
    [("FLOAT", "LINEAR", True), ("HALF", "LINEAR", False), ("FLOAT", "CHW32", False)],
)
def test_only_linear_fp32_is_accepted(cells, pos, dtype, layout, accepted):
    in_out = [offer(cells.trt), offer(cells.trt)]
    in_out[pos] = offer(cells.trt, dtype=dtype, layout=layout)
    assert cells.ShrinkPlugin(2).supports_format_combination(pos, in_out, 1) is accepted


def test_shapes_that_the_kernel_cannot_take_are_refused(cells):
    plugin = cells.ShrinkPlugin(4)
    plugin.configure_plugin([offer(cells.trt, (-1, 1, -1, -1))], [])
    plugin.on_shape_change(cells.describe((3, 1, 8, 12)), cells.describe((3, 1, 2, 3)))
    with pytest.raises(ValueError, match="NCHW"):
        plugin.configure_plugin([offer(cells.trt, (8, 8))], [])
    with pytest.raises(ValueError, match="multiples of 4"):
        plugin.on_shape_change(cells.describe((3, 1, 8, 10)), cells.describe((3, 1, 2, 2)))


@pytest.mark.parametrize("factor", [2, 7])
def test_the_serialization_round_trip(cells, factor):
    trt, original = cells.trt, cells.ShrinkPlugin(factor)
    saved = original.get_fields_to_serialize()
    # The collection holds only pointers: had its array been freed, one of these would take its place.
    gc.collect()
    _litter = [np.array([-1], np.int32) for _ in range(100)]
    stored = [(field.name, field.data.tobytes(), field.type) for field in saved]
    del saved, original

    fields = [trt.PluginField(name, np.frombuffer(data, np.int32), kind) for name, data, kind in stored]
    collection = trt.PluginFieldCollection(fields)
    # PluginFieldCollection_ is the type in which TensorRT hands fields to a creator.
    restored = cells.ShrinkCreator().create_plugin(
        "shrink", trt.PluginFieldCollection_(collection), trt.TensorRTPhase.RUNTIME
    )
    assert restored.factor == factor


def test_the_creator_describes_the_plugin(cells):
    creator, plugin = cells.ShrinkCreator(), cells.ShrinkPlugin(2)
    assert creator.name == plugin.plugin_name == "SmoothShrink"
    assert creator.plugin_version == plugin.plugin_version
    assert creator.plugin_namespace == plugin.plugin_namespace
    assert [field.name for field in creator.field_names] == ["factor"]


def test_each_context_gets_its_own_copy(cells):
    plugin = cells.ShrinkPlugin(3)
    attached = plugin.attach_to_context(None)
    assert attached is not plugin
    assert attached.factor == 3


def test_each_method_overrides_one_of_tensorrt(cells):
    """TensorRT would never call a misspelt method."""
    for ours in (cells.ShrinkBuild, cells.ShrinkRuntime, cells.ShrinkPlugin, cells.ShrinkCreator):
        methods = {name for name in vars(ours) if not name.startswith("_")}
        assert methods
        assert methods <= set(dir(ours.__bases__[0]))


def test_the_engine_step_stops_before_it_registers_with_rtx(lesson, monkeypatch):
    """RTX 1.7 aborts the process when its parser reaches a registered plugin."""
    if not is_rtx():
        pytest.skip("needs TensorRT for RTX")
    monkeypatch.delattr(import_tensorrt(), "get_plugin_registry")
    with pytest.raises(AssertionError, match="Expected a TensorRT that can build with plugins"):
        lesson("plugin", "engine")


@pytest.mark.gpu
@pytest.mark.parametrize(("shape", "factor"), [((3, 2, 48, 80), 4), ((2, 3, 27, 45), 3), ((1, 1, 2, 6), 2)])
def test_enqueue_on_gpu_memory(lesson, shape, factor):
    if not machine_has("triton"):
        pytest.skip("needs Triton and a C compiler")
    cells = lesson("plugin", "kernel")
    source = torch.randn(shape)
    expected = interpolate(source, [size // factor for size in shape[2:]], mode="bilinear", antialias=True)
    memory = torch.full((expected.numel() + 512,), torch.nan, device="cuda")
    target, beyond = memory[: expected.numel()].view(expected.shape), memory[expected.numel() :]

    cells.run_plugin(cells.ShrinkPlugin(factor), source.to(memory.device), target)

    torch.testing.assert_close(target.cpu(), expected)
    assert beyond.isnan().all()
