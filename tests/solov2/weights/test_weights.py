import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from helpers.assets import PERSON_WEIGHTS
from helpers.errors import InputError
from helpers.solov2 import load_weights
from helpers.solov2.model.config import Config
from helpers.solov2.model.network import SOLOv2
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


def test_a_compact_file_of_version_2_opens(tmp_path):
    config = (
        '{"classes": ["person"], "depth": 18, "fpn_channels": 128, "head_channels": 128, "head_convs": 2, '
        '"mask_branch_channels": 128, "kernel_channels": 128, "grids": [56, 44, 32, 22, 12], '
        '"exhaustive": false, "norm": "batch"}'
    )
    wanted = SOLOv2(Config()).state_dict()
    assert "mask_head.kernel_convs.1.bn.4.running_var" in wanted
    stored = dict(wanted)
    for name in [name for name, tensor in wanted.items() if tensor.ndim == 4]:
        stored[name] = torch.randint(-127, 128, wanted[name].shape, dtype=torch.int8)
        stored[f"{name}.scale"] = torch.rand(len(stored[name]), 1, 1, 1)
        wanted[name] = stored[name] * stored[f"{name}.scale"]
    save_file(
        stored, tmp_path / "v2.safetensors", {"format": "trtlab-solov2", "version": "2", "config": config}
    )
    torch.testing.assert_close(load_weights(tmp_path / "v2.safetensors").state_dict(), wanted, rtol=0, atol=0)


def test_coarser_rounding_gives_a_smaller_file_within_its_step(tmp_path):
    model, fine, coarse = SOLOv2(Config()), tmp_path / "fine.safetensors", tmp_path / "coarse.safetensors"
    save_weights(model, fine, compact=True)
    save_weights(model, coarse, compact=True, coarseness=0.2)
    assert coarse.stat().st_size < 0.7 * fine.stat().st_size
    before, after = (each.backbone.layer4[1].conv2.weight for each in (model, load_weights(coarse)))
    step = 0.2 * before.std() * (before.numel() / 1e6) ** 0.5
    assert 0.45 * step < (after - before).abs().max() < 0.55 * step


def test_large_weights_for_the_coordinates_do_not_erase_their_neighbours(tmp_path):
    model = SOLOv2(Config()).requires_grad_(False)
    weight = model.mask_head.kernel_convs[0].conv.weight
    weight[:, -2:] *= 300
    save_weights(model, tmp_path / "model.safetensors", compact=True, coarseness=0.2)
    loaded = load_weights(tmp_path / "model.safetensors").mask_head.kernel_convs[0].conv.weight
    torch.testing.assert_close(loaded, weight, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda data: data.flip(0)], ids=["cut", "garbled"]
)
def test_a_damaged_convolution_is_refused(tmp_path, damage):
    with safe_open(PERSON_WEIGHTS, "pt") as file:
        header = file.metadata()
    tensors, name = load_file(PERSON_WEIGHTS), "backbone.layer4.0.conv2.weight.deflated"
    save_file(tensors | {name: damage(tensors[name])}, tmp_path / "damaged.safetensors", header)
    with pytest.raises(InputError, match=r"damaged\.safetensors"):
        load_weights(tmp_path / "damaged.safetensors")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"format": "trtlab-solov2", "version": "4"}, "Upgrade trtlab"),
        ({"format": "trtlab-solov2", "version": "1", "config": "{}"}, "do not fit"),
        ({"format": "trtlab-solov2", "version": "3", "config": '{"grids": [9]}'}, "damaged: grids"),
        (None, "SOLOv2"),
    ],
)
def test_other_safetensors_files_are_refused(tmp_path, header, message):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors", header)
    with pytest.raises(InputError, match=message):
        load_weights(tmp_path / "other.safetensors")
