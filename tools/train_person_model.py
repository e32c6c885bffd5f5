"""The shipped model's training, in which the backbone also learns to predict DINOv2's features.

docs/model-card.md has the recipe. Needs `pip install transformers==5.17.0`.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Dinov2Model

from helpers.solov2.data.coco import read_all
from helpers.solov2.model.config import DEFAULT_SIZE, Config
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.training.data import load_training_set
from helpers.solov2.training.loop import Objective, Recipe, Training
from helpers.solov2.training.loss import solov2_loss
from helpers.solov2.training.start import from_backbone
from helpers.solov2.training.targets import Targets
from helpers.solov2.weights.files import load_weights, save_weights

_TEACHER_WEIGHT = 4.0
_SCENES_TAUGHT = 12  # Of a batch. The teacher costs more than its pupil.


class Distilling(Objective):
    """A few thousand pictures say little of what is not a person. The teacher describes every patch."""

    def __init__(self, model: SOLOv2, teacher: Any, size: int) -> None:
        super().__init__(model)
        self.teacher = teacher.eval().requires_grad_(False)
        width = teacher.config.hidden_size
        self.fine, self.coarse = (nn.Conv2d(channels, width, 1) for channels in model.backbone.channels[2:])
        self.side = size // 16 * teacher.config.patch_size  # A patch for each of the features at stride 16.
        # Fitted once, or the teacher would resize its table of positions in every step.
        embeddings = teacher.embeddings
        tokens = torch.empty(1, 1 + (size // 16) ** 2, width)
        fitted = embeddings.interpolate_pos_encoding(tokens, self.side, self.side)
        embeddings.position_embeddings = nn.Parameter(fitted, requires_grad=False)

    def forward(self, pixels: Tensor, targets: Targets) -> Tensor:
        normalized = self.model.normalize(pixels)
        stages = self.model.backbone(normalized)
        shown, fine, coarse = (tensor[:_SCENES_TAUGHT] for tensor in (normalized, *stages[2:]))
        with torch.no_grad():
            patches = self.teacher(F.interpolate(shown, self.side, mode="bilinear")).last_hidden_state
            wanted = patches[:, 1:] - patches[:, 1:].mean((0, 1))  # What all patches share teaches nothing.
        guessed = self.fine(fine) + F.interpolate(self.coarse(coarse), scale_factor=2.0)
        likeness = F.cosine_similarity(guessed.flatten(2).transpose(1, 2), wanted, dim=2).mean()
        raw = self.model.mask_head(self.model.neck(stages))
        return solov2_loss(raw, targets) + _TEACHER_WEIGHT * (1 - likeness)


def drop_paths(backbone: nn.Module, share: float) -> None:
    """Stochastic depth (Huang et al., 2016): in training, `share` of the scenes skip each later block."""

    def dropped(norm: nn.Module, _: object, branch: Tensor) -> Tensor:
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1, 1), share, norm.training)

    for stage in ("layer2", "layer3", "layer4"):
        for block in backbone.get_submodule(stage).children():
            block.get_submodule("bn3").register_forward_hook(dropped)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, metavar="ANNOTATIONS.json IMAGES")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--backbone", default="timm/resnet50.a1_in1k")
    parser.add_argument("--weights", type=Path, help="go on from these, in place of a bare backbone")
    parser.add_argument("--teacher", default="facebook/dinov2-base")
    parser.add_argument("--learning-rate", type=float, default=1.5e-3)
    parser.add_argument("--drop-paths", type=float, default=0, metavar="SHARE")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    examples = read_all(options.data).examples
    if options.weights:
        model = load_weights(options.weights)
        for name in ("conv1", "bn1", "layer1"):  # They have little left to learn, and the largest maps.
            model.backbone.get_submodule(name).requires_grad_(False)
    else:
        model = from_backbone(options.backbone, Config(head_convs=3))
    if options.drop_paths:
        drop_paths(model.backbone, options.drop_paths)
    data = load_training_set(examples, model.config.classes, DEFAULT_SIZE, torch.device("cuda"))
    recipe = Recipe(steps=10**6, minutes=options.minutes, learning_rate=options.learning_rate, compile=True)

    def report(line: str, average: SOLOv2) -> None:
        print(line, flush=True)
        save_weights(average, options.output)

    teacher = Dinov2Model.from_pretrained(options.teacher, dtype=torch.float)
    Training(Distilling(model, teacher, recipe.size), data, recipe).run(report)


if __name__ == "__main__":
    main()
