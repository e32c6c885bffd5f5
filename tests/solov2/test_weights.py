import pytest
import torch
from safetensors.torch import save_file

from helpers.assets import PERSON_WEIGHTS
from helpers.errors import InputError
from helpers.solov2 import load_weights
from helpers.solov2.config import Config
from helpers.solov2.model import SOLOv2
from helpers.solov2.weights import save_weights


def test_the_shipped_model_is_a_person_model_within_16_mib():
    assert load_weights().config.classes == ("person",)
    assert PERSON_WEIGHTS.stat().st_size <= 16 * 2**20


@pytest.mark.parametrize(("compact", "relative_error"), [(False, 0), (True, 1 / 250)])
def test_weights_come_back_with_their_config(tmp_path, compact, relative_error):
    model = SOLOv2(Config(classes=("chat", "狗"), head_channels=32, grids=(5, 4, 3, 2, 1)))
    save_weights(model, tmp_path / "model.safetensors", compact=compact)
    loaded = load_weights(tmp_path / "model.safetensors")
    assert loaded.config == model.config
    for name, tensor in model.state_dict().items():
        assert (loaded.state_dict()[name] - tensor).abs().max() <= relative_error * tensor.abs().max()


def test_a_file_of_version_1_opens_with_group_normalization(tmp_path):
    config = (
        '{"classes": ["person"], "depth": 18, "fpn_channels": 128, "head_channels": 128, "head_convs": 2, '
        '"mask_branch_channels": 128, "kernel_channels": 128, "grids": [56, 44, 32, 22, 12], '
        '"exhaustive": false}'
    )
    stored = SOLOv2(Config(norm="group")).state_dict()
    assert len(stored) == 176 and "mask_head.kernel_convs.1.gn.bias" in stored
    save_file(
        stored, tmp_path / "v1.safetensors", {"format": "trtlab-solov2", "version": "1", "config": config}
    )
    loaded = load_weights(tmp_path / "v1.safetensors")
    assert loaded.config == Config(norm="group")
    torch.testing.assert_close(loaded.state_dict(), stored, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"format": "trtlab-solov2", "version": "4"}, "Upgrade trtlab"),
        ({"format": "trtlab-solov2", "version": "1", "config": "{}"}, "do not fit"),
        (None, "SOLOv2"),
    ],
)
def test_other_safetensors_files_are_refused(tmp_path, header, message):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors", header)
    with pytest.raises(InputError, match=message):
        load_weights(tmp_path / "other.safetensors")
