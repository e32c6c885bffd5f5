"""Teach a trained model to tell people apart by where they are. Two CPU cores are enough.

After a short training, the coordinates hardly count beside the features, so one mask can cover two
people who look alike. Here every person has exact twins, whom only the coordinates can separate.
"""

import argparse
import random
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize
from tqdm import trange

from helpers.solov2.coco import read_coco
from helpers.solov2.compact import compacted
from helpers.solov2.config import DEFAULT_SIZE
from helpers.solov2.head import RawOutputs, coordinates_of
from helpers.solov2.training.augmentation import OWNER_STRIDE, Scenes, cover, sample_scenes
from helpers.solov2.training.data import TrainingSet, load_training_set
from helpers.solov2.training.loss import solov2_loss
from helpers.solov2.training.targets import Targets, make_targets
from helpers.solov2.weights import load_weights

_BATCH = 4
_LEARNING_RATE = 1e-4
_COORDINATE_GAIN = 30.0


class Frozen(NamedTuple):
    """What the layers that are not tuned make of a scene. Masks are at stride 8, to save time."""

    pyramid: list[Tensor]
    logits: list[Tensor]
    fine_features: Tensor
    targets: Targets


class Gain(nn.Module):
    """Adam moves each parameter about as far, so a factor makes the coordinates' weights learn faster."""

    def forward(self, weight: Tensor) -> Tensor:
        return torch.cat([weight[:, :-2], weight[:, -2:] * _COORDINATE_GAIN], dim=1)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return torch.cat([weight[:, :-2], weight[:, -2:] / _COORDINATE_GAIN], dim=1)


def scene_with_twins(data: TrainingSet) -> Scenes:
    side = 32 * random.randint(8, DEFAULT_SIZE // 32)
    pixels, owners, labels = sample_scenes(data, 1, side)
    pixels = pixels.tile(3, 3)[..., :DEFAULT_SIZE, :DEFAULT_SIZE]
    tiles = torch.arange(9).view(3, 3).kron(torch.ones_like(owners[0]))
    owners = torch.where(owners.tile(3, 3) > 0, tiles * labels.shape[1], 0) + owners.tile(3, 3)
    kept = DEFAULT_SIZE // OWNER_STRIDE
    scene = Scenes(pixels, owners[..., :kept, :kept], labels.tile(9))

    shift = random.randint(-40, 40), random.choice((-1, 1)) * random.randint(20, 120)
    twins = Scenes(
        scene.pixels.roll([step * OWNER_STRIDE for step in shift], (2, 3)),
        scene.owners.roll(shift, (1, 2)),
        scene.labels,
    )
    return cover(scene, twins, twins.owners > 0)


def run_branch(steps: Any, x: Tensor, coordinates: Tensor | None = None) -> Tensor:
    """One level of the mask branch, without its last enlargement."""
    first, *rest = steps.children()
    x = first(x, coordinates=coordinates)
    for step in rest[:-1]:
        x = step(x)
    return x


@torch.no_grad()
@torch.autocast("cpu")
def freeze(model: Any, scene: Scenes) -> Frozen:
    head = model.mask_head
    pyramid = model.neck(model.backbone(model.normalize(scene.pixels.to(memory_format=torch.channels_last))))
    logits = [head.conv_cls(head.cls_convs(g, n)) for n, (g, _) in enumerate(head.sample_grids(pyramid))]
    levels = zip(head.mask_feature_head.convs_all_levels[:3], pyramid, strict=False)
    finest, *others = (run_branch(steps, x) for steps, x in levels)
    targets = make_targets(scene, model.config.grids)
    halved = F.interpolate(pyramid[0], pyramid[1].shape[2:], mode="bilinear")
    return Frozen(
        [halved, *pyramid[1:]],
        logits,
        sum(others, start=finest[..., ::2, ::2]),
        targets._replace(masks=targets.masks[..., ::2, ::2].clone()),
    )


def loss_of(head: Any, scene: Frozen) -> Tensor:
    grids = enumerate(head.sample_grids(scene.pyramid))
    kernels = [head.conv_kernel(head.kernel_convs(grid, level, where)) for level, (grid, where) in grids]
    branch, coarsest = head.mask_feature_head, scene.pyramid[3]
    placed = run_branch(branch.convs_all_levels[3], coarsest, coordinates_of(coarsest))
    features = branch.conv_pred(scene.fine_features + placed)
    return solov2_loss(RawOutputs(scene.logits, kernels, features), scene.targets)


def tune(head: Any, scenes: list[Frozen], steps: int) -> None:
    branch = head.mask_feature_head
    readers = (head.kernel_convs[0].conv, branch.convs_all_levels[3].conv0.conv)
    for conv in readers:
        parametrize.register_parametrization(conv, "weight", Gain())
    tuned = nn.ModuleList([head.kernel_convs, head.conv_kernel, branch.convs_all_levels[3], branch.conv_pred])
    # The normalization's shifts say where in the picture a channel switches on.
    groups = [{"params": [p for p in tuned.parameters() if (p.ndim == 1) == flat]} for flat in (False, True)]
    optimizer = torch.optim.Adam(groups)
    rates = [_LEARNING_RATE, 10 * _LEARNING_RATE]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, steps, pct_start=0.05, cycle_momentum=False
    )
    for _ in trange(steps, mininterval=30):
        optimizer.zero_grad()
        for scene in random.sample(scenes, _BATCH):
            with torch.autocast("cpu"):
                loss = loss_of(head, scene)
            loss.backward()
        nn.utils.clip_grad_norm_(tuned.parameters(), 5.0)
        optimizer.step()
        schedule.step()
    for conv in readers:
        parametrize.remove_parametrizations(conv, "weight")


def freeze_scenes(model: Any, data: TrainingSet, count: int) -> list[Frozen]:
    model.to(memory_format=torch.channels_last)
    scenes = (scene_with_twins(data) for _ in repeat(None))
    peopled = (scene for scene in scenes if (scene.owners > 0).any())
    return [freeze(model, next(peopled)) for _ in trange(count, mininterval=30)]


def save_changes(tuned: dict[str, Tensor], original: Path, output: Path, coarseness: float) -> None:
    """The other tensors keep their bytes, since rounding them twice would add to their error."""
    before = load_weights(original).state_dict()
    changed = {name: value.contiguous() for name, value in tuned.items() if not value.equal(before[name])}
    with safe_open(original, "pt") as stored:
        header = stored.metadata()
    save_file(load_file(original) | compacted(changed, coarseness), output, header)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="from shrink_weights.py")
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--coarseness", type=float, required=True, help="as shrink_weights.py printed it")
    parser.add_argument("--scenes", type=int, default=1200, help="each takes 7 MB of memory")
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    model = load_weights(options.weights)
    examples = read_coco(options.annotations, options.images).examples
    data = load_training_set(examples, model.config.classes, DEFAULT_SIZE, torch.device("cpu"))
    tune(model.mask_head, freeze_scenes(model, data, options.scenes), options.steps)
    save_changes(model.state_dict(), options.weights, options.output, options.coarseness)


if __name__ == "__main__":
    main()
