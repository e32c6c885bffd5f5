import pytest
import torch

from helpers.solov2.export.rewrites import rewritten
from helpers.solov2.model.config import Config
from helpers.solov2.model.network import SOLOv2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("norm", "shape"), [("batch", (96, 96)), ("batch", (64, 160)), ("batch", (160, 96)), ("group", (64, 96))]
)
def test_a_rewritten_model_computes_the_same_with_channels_in_eights(norm, shape):
    torch.manual_seed(0)
    model, pixels = SOLOv2(Config(norm=norm, grids=(9, 7, 5, 3, 2))), torch.rand(2, 3, *shape) * 255
    model(pixels)  # Gives each level batch statistics of its own.
    fast = rewritten(model.eval(), shape)
    with torch.profiler.profile(record_shapes=True) as profile:
        outputs = fast(pixels, in_square=True)
    torch.testing.assert_close(outputs, model(pixels, in_square=True), atol=1e-4, rtol=1e-4)
    channels = {event.input_shapes[0][1] for event in profile.events() if event.name == "aten::conv2d"}
    assert channels == {16, 64, 128, 256, 512}
