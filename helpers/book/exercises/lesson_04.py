"""Lesson 04: checkpoints, dynamic shapes and control flow."""

import functools
import warnings
from random import Random
from statistics import fmean
from typing import Any

import onnx
import torch
from IPython.utils.capture import capture_output
from torch import nn

from helpers.book.exercises.case_arrays import by, random_array
from helpers.book.exercises.exercise import Answer, Case, Exercise, Facts, UnusableResultError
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


def _strips_letters(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    weights = _keeps_the_prefix(checkpoint)
    return {name.lstrip("module."): tensor for name, tensor in weights.items()}


def _checkpoint(weights: dict[str, int], prefix: str = "", beside: dict[str, Any] | None = None) -> Case:
    """With `beside`, the weights are under `state_dict`."""
    stored = {prefix + name: torch.tensor(value) for name, value in weights.items()}
    return Case((stored if beside is None else beside | {"state_dict": stored},), weights)


def _fresh_checkpoint(random: Random, size: int) -> Case:
    layers = ["fc", "decoder", "model", "se_module", "module_list.0", "head.module.conv", "layer1.0"]
    names = [f"{layer}.{random.choice(['weight', 'bias'])}" for layer in random.sample(layers, size)]
    beside = random.choice([None, None, {}, {"epoch": random.randint(1, 99)}, {"optimizer": {"lr": 0.1}}])
    return _checkpoint({name: random.randint(1, 9) for name in names}, random.choice(["", "module."]), beside)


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


def _try_sizes(answer: Answer, weight: torch.Tensor, shapes: list[tuple[int, ...]]) -> Facts:
    # With skip_init and a generator of our own, the lesson's random numbers stay as they were.
    convolution = nn.utils.skip_init(nn.Conv2d, weight.shape[1], len(weight), 1, bias=False)
    convolution.weight.data = weight.clone()
    generator = torch.Generator()
    images = [torch.rand(shape, generator=generator) for shape in shapes]
    with quiet_exporter(), capture_output(), warnings.catch_warnings(action="ignore"):
        model = answer(nn.Sequential(nn.Dropout(), convolution), images[0].clone())
    if not isinstance(model, onnx.ModelProto):
        raise UnusableResultError
    runner = SessionRunner(model)

    def outcome(image: torch.Tensor) -> str:
        try:
            (output,) = runner({"image": image}).values()
        except LabError:
            return "refused"
        reference = nn.functional.conv2d(image, weight)
        matches = output.shape == reference.shape and torch.allclose(output, reference, atol=1e-4)
        return "matches PyTorch" if matches else "differs"

    return Facts({f"run on {by(image.shape)}": outcome(image) for image in images})


def _sizes_case(weight: torch.Tensor, example: tuple[int, ...], others: tuple[int, int, int]) -> Case:
    """The example's shape, then another batch, another height and another width."""
    count, channels, height, width = example
    shapes = [
        example,
        (others[0], channels, height, width),
        (count, channels, others[1], width),
        (count, channels, height, others[2]),
    ]
    expected = Facts({f"run on {by(shape)}": "matches PyTorch" for shape in shapes})
    return Case((weight, shapes), expected, f"example of {by(example)}")


def _fresh_module(random: Random, size: int) -> Case:
    channels = random.choice([2, 4, 5])
    weight = torch.from_numpy(random_array(random, (8, channels, 1, 1), range(1, 10))) / 8
    example = (random.randint(2, 3), channels, random.randint(6, 9), random.randint(10, 14))
    return _sizes_case(weight, example, (random.choice([1, 4]), random.randint(15, 30), random.randint(4, 9)))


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


@functools.lru_cache(maxsize=2)
def _exported(answer: Answer, shape: torch.Size) -> SessionRunner:
    """Each try has an `answer` of its own, so it exports once for each shape."""

    class Wrapper(nn.Module):
        def forward(self, image: torch.Tensor) -> torch.Tensor:
            return answer(image)

    dark = torch.full(shape, 0.25)
    if not isinstance(answer(dark.clone()), torch.Tensor):
        raise UnusableResultError
    with capture_output():
        model = export_onnx(Wrapper(), {"image": dark}, ["result"])
    return SessionRunner(model)


def _try_exported(answer: Answer, images: torch.Tensor) -> torch.Tensor:
    return _exported(answer, images.shape)({"image": images})["result"]


def _batch(shape: tuple[int, ...], images: list[list[float]]) -> Case:
    # Eighths add up exactly, so that a mean of 0.5 is 0.5 however it is computed.
    wanted = [[1 - value for value in image] if fmean(image) > 0.5 else image for image in images]
    return Case((torch.tensor(images).view(shape),), torch.tensor(wanted).view(shape))


_DARK, _LIGHT, _GREY = [0.0, 0.125, 0.25, 1.0], [0.625, 1.0, 0.75, 0.0], [0.0, 0.25, 0.75, 1.0]
_TWO_CHANNELS, _THREE_IMAGES = (2, 2, 1, 2), (3, 1, 4, 1)


def _fresh_images(random: Random, size: int) -> Case:
    shape = _TWO_CHANNELS if size <= 2 else _THREE_IMAGES
    return _batch(shape, (random_array(random, (shape[0], 4), range(9)) / 8).tolist())


EXERCISES = [
    Exercise(
        name="04-checkpoint",
        solution=weights_of,
        returns="a dictionary from names to tensors",
        cases=[
            _checkpoint({"fc.weight": 1, "fc.bias": 2}, beside={"epoch": 3}),
            _checkpoint({"decoder.weight": 1}, "module.", beside={}),
            _checkpoint({"se_module.bias": 2}, "module.", beside={}),
            _checkpoint({"fc.weight": 1}),
        ],
        fresh_case=_fresh_checkpoint,
        mistakes={
            _always_unwraps: "Some checkpoints have no `state_dict` key: they are the weights themselves.",
            _keeps_the_prefix: "The names still start with `module.`, which the plain model does not know.",
            _replaces_everywhere: "`replace` also cuts `module.` from inside a name. Remove only a prefix.",
            _strips_letters: "`lstrip` removes any of those letters, not that word. Use `removeprefix`.",
        },
        hint="Take `state_dict` if it is there, then call `removeprefix` on each name.",
    ),
    Exercise(
        name="04-any-size",
        solution=export_any_size,
        returns="the `model_proto` of what the exporter returned",
        trial=_try_sizes,
        cases=[_sizes_case(torch.arange(6.0).view(2, 3, 1, 1), (2, 3, 8, 12), (5, 20, 30))],
        fresh_case=_fresh_module,
        fresh_count=1,
        mistakes={
            _opens_only_the_batch: "Only the batch is dynamic. Name dimensions 2 and 3 as well.",
            _stays_in_training_mode: "The module was exported in training mode. Call `eval()` first.",
        },
        hint="Name the input `image`, give dimensions 0, 2 and 3 a name each, and return "
        "`program.model_proto`.",
    ),
    Exercise(
        name="04-branch",
        solution=light_on_dark,
        returns="a tensor of the same shape as `image`",
        trial=_try_exported,
        cases=[
            _batch(_TWO_CHANNELS, images) for images in ([_DARK, _GREY], [_LIGHT, _LIGHT], [_DARK, _LIGHT])
        ],
        fresh_case=_fresh_images,
        mistakes={
            _branches_in_python: "A Python `if` cannot be exported. Choose with `torch.where`.",
            _decides_for_the_batch: "One mean decides for the whole batch. Take a mean for each image.",
            _decides_for_each_channel: "Each channel decides for itself. Take the mean over channels too.",
            _decides_for_each_pixel: "Each pixel decides for itself. Compare the image's mean with 0.5.",
        },
        hint="Take the mean over dimensions 1, 2 and 3 with `keepdim=True`. Where it is above 0.5, let "
        "`torch.where` pick `1 - image`.",
    ),
]
