"""SOLOv2 checkpoints of MMDetection 2 and 3, read without MMDetection. See docs/checkpoints.md."""

import ast
from contextlib import suppress
from typing import IO, Any

from torch import Tensor

from helpers.errors import InputError
from helpers.solov2.model.backbone import BLOCK_COUNTS
from helpers.solov2.model.config import PIXEL_MEAN, PIXEL_STD, Config
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.weights.torch_files import TorchFile

_GRIDS = (40, 36, 24, 16, 12)
# These change the result, and no tensor's shape gives them away.
_FIXED_SETTINGS = {
    "style": "pytorch",
    "mean": list(PIXEL_MEAN),
    "std": list(PIXEL_STD),
    "bgr_to_rgb": True,
    "to_rgb": True,
    "num_groups": 32,
    "mask_stride": 4,
    "dilations": [1, 1, 1, 1],
}
_COCO_CLASSES = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,"
    "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
    "tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
    "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
)


def load_checkpoint(file: IO[bytes], name: str) -> SOLOv2:
    """`name` is what messages call the file."""
    tensors, meta = _read(file, name)
    if any(".conv_offset." in key for key in tensors):
        raise InputError(
            f"{name} uses deformable convolutions (DCN), which trtlab cannot run or export. "
            "Take a variant without `dcn` in its name."
        )
    if "mask_head.conv_kernel.weight" not in tensors:
        raise InputError(f"{name} is a PyTorch file, but not a SOLOv2 checkpoint from MMDetection.")
    settings = _settings(meta.get("cfg") or meta.get("config"))
    for setting, supported in _FIXED_SETTINGS.items():
        if (value := settings.get(setting, supported)) != supported:
            raise InputError(f"{name} was trained with {setting}={value!r}. trtlab runs only {supported!r}.")
    try:
        model = SOLOv2(_config(tensors, meta, settings))
        _check_shapes(tensors, model.state_dict())
        model.load_state_dict(tensors)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        reason = f"{error.args[0]} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is not a plain SOLOv2 on a ResNet-18, 34, 50 or 101: {reason}.") from error
    return model.eval()


def _read(file: IO[bytes], name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        stored = TorchFile(file)
        entries = stored.content.get("state_dict", stored.content)
        # A model that was wrapped for several GPUs has "module." before each name.
        entries = {key.removeprefix("module."): entry for key, entry in entries.items()}
        parts = ("backbone.", "neck.", "mask_head.")
        tensors = {key: stored.tensor(entry) for key, entry in entries.items() if key.startswith(parts)}
        return tensors, dict(stored.content.get("meta") or {})
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{name} is not a PyTorch checkpoint, or it was cut short: {error}") from error


def _settings(config_text: Any) -> dict[str, Any]:
    """The literal keyword arguments under the config's `model` and `img_norm_cfg`. It is parsed, not run."""
    try:
        statements = ast.parse(config_text).body
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):  # The first two: deep nesting.
        return {}
    settings = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id="model" | "img_norm_cfg")]):
                for node in ast.walk(statement):
                    if isinstance(node, ast.keyword) and node.arg:
                        with suppress(ValueError, TypeError):
                            value = ast.literal_eval(node.value)
                            settings[node.arg] = list(value) if isinstance(value, tuple) else value
    return settings


def _config(tensors: dict[str, Tensor], meta: dict[str, Any], settings: dict[str, Any]) -> Config:
    def width(layer: str) -> int:
        return tensors[f"{layer}.weight"].shape[0]

    def count(layers: str) -> int:
        return len({key.removeprefix(layers).split(".")[0] for key in tensors if key.startswith(layers)})

    blocks = tuple(count(f"backbone.layer{stage}.") for stage in range(1, 5))
    has_bottlenecks = "backbone.layer1.0.conv3.weight" in tensors
    depths = [d for d, counts in BLOCK_COUNTS.items() if counts == blocks and (d >= 50) == has_bottlenecks]
    if not depths:
        raise ValueError("it has another backbone")
    grids = settings.get("num_grids", _GRIDS)
    if len(grids) != len(_GRIDS) or not all(isinstance(side, int) and side > 0 for side in grids):
        raise ValueError(f"its num_grids is {grids}, not five sizes")
    return Config(
        classes=_classes(meta, width("mask_head.conv_cls")),
        depth=depths[0],
        fpn_channels=width("neck.fpn_convs.0.conv"),
        head_channels=width("mask_head.cls_convs.0.conv"),
        head_convs=count("mask_head.cls_convs."),
        mask_branch_channels=width("mask_head.mask_feature_head.convs_all_levels.0.conv0.conv"),
        kernel_channels=width("mask_head.mask_feature_head.conv_pred.conv"),
        grids=tuple(grids),
        norm="group",
        exhaustive=True,
    )


def _classes(meta: dict[str, Any], count: int) -> tuple[str, ...]:
    dataset = meta.get("dataset_meta")
    described = dataset if isinstance(dataset, dict) else meta
    names = described.get("classes") or described.get("CLASSES")
    if isinstance(names, str):  # ("balloon"), with its comma forgotten, trains well enough.
        names = [names]
    if not isinstance(names, list | tuple):
        names = _COCO_CLASSES.split(",") if count == 80 else []
    # More names than outputs are those of another data set. Fewer come from a num_classes left at 80.
    names = [str(name) for name in names] if len(names) <= count else []
    return (*names, *(f"class {index}" for index in range(len(names), count)))


def _check_shapes(found: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    for key, tensor in expected.items():
        if not key.endswith("num_batches_tracked") and found[key].shape != tensor.shape:
            raise ValueError(f"{key} is {list(found[key].shape)}, not {list(tensor.shape)}")
    if extra := sorted(found.keys() - expected.keys()):
        raise ValueError(f"it also has {extra[0]}")
