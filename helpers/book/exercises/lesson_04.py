"""Lesson 04: checkpoints, dynamic shapes and control flow."""

import warnings
from typing import Any

import onnx
import torch
from IPython.utils.capture import capture_output
from torch import nn

from helpers.book.exercises import Answer, Exercise
from helpers.errors import LabError
from helpers.graphs.export import export_onnx, quiet_exporter
from helpers.sessions import SessionRunner


def weights_of(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    weights = checkpoint.get("state_dict", checkpoint)
    return {name.removeprefix("module."): tensor for name, tensor in weights.items()}


def _always_unwraps(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    return weights_of(checkpoint["state_dict"])


def _keeps_the_prefix(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    return checkpoint.get("state_dict", checkpoint)


def _replaces_everywhere(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name.replace("module.", ""): tensor for name, tensor in _keeps_the_prefix(checkpoint).items()}


def _try_checkpoints(answer: Answer) -> dict[str, Any]:
    one, two = torch.tensor(1), torch.tensor(2)
    checkpoints = {
        "under state_dict": {"epoch": 3, "state_dict": {"fc.weight": one, "fc.bias": two}},
        "bare weights": {"fc.weight": one},
        "from several GPUs": {"state_dict": {"module.decoder.weight": one}},
        "a layer named se_module": {"state_dict": {"module.se_module.bias": two}},
    }
    return {
        case: {name: int(tensor) for name, tensor in answer(checkpoint).items()}
        for case, checkpoint in checkpoints.items()
    }


def export_any_size(module: nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    program = torch.onnx.export(
        module.eval(),
        (example,),
        input_names=["image"],
        dynamic_shapes=[{0: "batch", 2: "height", 3: "width"}],
        verbose=False,
    )
    assert program is not None
    return program.model_proto


def _opens_only_the_batch(module: nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    return export_onnx(module, {"image": example}, ["features"], dynamic_batch=True)


def _stays_in_training_mode(module: nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    shapes = [{0: "batch", 2: "height", 3: "width"}]
    program = torch.onnx.export(module, (example,), input_names=["image"], dynamic_shapes=shapes)
    assert program is not None
    return program.model_proto


_SHAPES = [(2, 3, 8, 12), (5, 3, 8, 12), (1, 3, 20, 12), (1, 3, 8, 30)]


def _try_sizes(answer: Answer) -> dict[str, str]:
    reference = nn.AvgPool2d(3, stride=1)
    module = nn.Sequential(nn.Dropout(), reference)
    with quiet_exporter(), capture_output(), warnings.catch_warnings(action="ignore"):
        runner = SessionRunner(answer(module, torch.rand(_SHAPES[0])))

    def outcome(image: torch.Tensor) -> str:
        try:
            (output,) = runner({"image": image}).values()
        except LabError:
            return "refused"
        return "matches PyTorch" if torch.allclose(output, reference(image), atol=1e-4) else "differs"

    return {f"image of shape {shape}": outcome(torch.rand(shape)) for shape in _SHAPES}


def light_on_dark(image: torch.Tensor) -> torch.Tensor:
    is_light = image.mean(dim=(1, 2, 3), keepdim=True) > 0.5
    return torch.where(is_light, 1 - image, image)


def _branches_in_python(image: torch.Tensor) -> torch.Tensor:
    return 1 - image if image.mean() > 0.5 else image


def _decides_for_the_batch(image: torch.Tensor) -> torch.Tensor:
    return torch.where(image.mean() > 0.5, 1 - image, image)


def _decides_for_each_channel(image: torch.Tensor) -> torch.Tensor:
    return torch.where(image.mean(dim=(2, 3), keepdim=True) > 0.5, 1 - image, image)


def _decides_for_each_pixel(image: torch.Tensor) -> torch.Tensor:
    return torch.where(image > 0.5, 1 - image, image)


def _try_exported(answer: Answer) -> dict[str, torch.Tensor]:
    class Wrapper(nn.Module):
        def forward(self, image: torch.Tensor) -> torch.Tensor:
            return answer(image)

    dark, light = [0.0, 0.25, 0.25, 1.0], [1.0, 0.75, 0.75, 0.0]
    batches = {"two dark": [dark, dark], "two light": [light, light], "one of each": [dark, light]}
    images = {case: torch.tensor(rows).reshape(2, 2, 1, 2) for case, rows in batches.items()}
    answer(images["two dark"].clone())  # An error is easier to read before the exporter has wrapped it.
    with capture_output():
        runner = SessionRunner(export_onnx(Wrapper(), {"image": images["two dark"]}, ["result"]))
    return {case: runner({"image": image})["result"].flatten(1) for case, image in images.items()}


EXERCISES = [
    Exercise(
        "04-checkpoint",
        weights_of,
        _try_checkpoints,
        {
            "under state_dict": {"fc.weight": 1, "fc.bias": 2},
            "bare weights": {"fc.weight": 1},
            "from several GPUs": {"decoder.weight": 1},
            "a layer named se_module": {"se_module.bias": 2},
        },
        {
            _always_unwraps: "Some checkpoints have no `state_dict` key: they are the weights themselves.",
            _keeps_the_prefix: "The names still start with `module.`, which the plain model does not know.",
            _replaces_everywhere: "`replace` also cuts `module.` from inside a name. Remove only a prefix.",
        },
        "Take `state_dict` if it is there, then call `removeprefix` on each name.",
    ),
    Exercise(
        "04-any-size",
        export_any_size,
        _try_sizes,
        {f"image of shape {shape}": "matches PyTorch" for shape in _SHAPES},
        {
            _opens_only_the_batch: "Only the batch is open. Name dimensions 2 and 3 as well.",
            _stays_in_training_mode: "The module was exported in training mode. Call `eval()` first.",
        },
        "Name the input `image`, give dimensions 0, 2 and 3 a name each, and return `program.model_proto`.",
    ),
    Exercise(
        "04-branch",
        light_on_dark,
        _try_exported,
        {case: [[0.0, 0.25, 0.25, 1.0]] * 2 for case in ("two dark", "two light", "one of each")},
        {
            _branches_in_python: "A Python `if` cannot be exported. Choose with `torch.where`.",
            _decides_for_the_batch: "One mean decides for the whole batch. Take a mean for each image.",
            _decides_for_each_channel: "Each channel decides for itself. Take the mean over channels too.",
            _decides_for_each_pixel: "Each pixel decides for itself. Compare the image's mean with 0.5.",
        },
        "Take the mean over dimensions 1, 2 and 3 with `keepdim=True`, and give it to `torch.where`.",
    ),
]
