"""The weights that training starts from."""

from dataclasses import replace
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file

from helpers.base.files import StrPath, genuine_file
from helpers.errors import InputError
from helpers.solov2.model.backbone import BLOCK_COUNTS, ResNet
from helpers.solov2.model.config import Config
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.weights.files import load_weights

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"


def from_backbone(source: str, config: Config) -> SOLOv2:
    """A new model on a pretrained ResNet: a safetensors file, or a name on the Hugging Face Hub.

    The depth is the ResNet's, whatever `config` says.
    """
    if Path(source).exists():
        genuine_file(source, "a file of weights")
    try:
        file = source if Path(source).is_file() else hf_hub_download(source, "model.safetensors")
        tensors = {name: tensor for name, tensor in load_file(file).items() if not name.startswith("fc.")}
    except (HfHubHTTPError, LocalEntryNotFoundError, SafetensorError, ValueError) as error:
        raise InputError(f"The backbone {source} cannot be read or downloaded: {error}") from error
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    for depth in BLOCK_COUNTS:
        if shapes == {name: tensor.shape for name, tensor in ResNet(depth).state_dict().items()}:
            model = SOLOv2(replace(config, depth=depth))
            model.backbone.load_state_dict(tensors)
            return model
    raise InputError(f"{source} is not a plain ResNet-18, 34, 50 or 101.")


def from_weights(path: StrPath, classes: tuple[str, ...]) -> SOLOv2:
    """A trained model to go on from. For other classes, its last category layer starts afresh."""
    trained = load_weights(path)
    if trained.config.classes == classes:
        return trained
    model = SOLOv2(replace(trained.config, classes=classes))
    kept = {name: tensor for name, tensor in trained.state_dict().items() if ".conv_cls." not in name}
    model.load_state_dict(kept, strict=False)
    return model
