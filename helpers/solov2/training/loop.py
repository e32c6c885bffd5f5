"""The training loop."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from helpers.base.gpu import TURING, gpu_capability
from helpers.base.interrupts import held_interrupts
from helpers.errors import LabError
from helpers.solov2.model.config import DEFAULT_SIZE
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.training.augmentation import mixing_at, sample_scenes
from helpers.solov2.training.data import TrainingSet
from helpers.solov2.training.loss import solov2_loss
from helpers.solov2.training.optimizer import Optimizer, rate_at
from helpers.solov2.training.targets import Targets, make_targets

_AVERAGE_DECAY = 0.998
_SECONDS_BETWEEN_REPORTS = 20


class Position(NamedTuple):
    step: int = 0
    seconds: float = 0


class Snapshot(NamedTuple):
    """All that the next step depends on."""

    average: SOLOv2
    state: dict[str, Tensor]
    position: Position


@dataclass(frozen=True)
class Recipe:
    """The schedule spans `steps` or `minutes`, whichever ends first. Compiling is not counted."""

    steps: int = 10_000
    minutes: float = math.inf
    size: int = DEFAULT_SIZE
    batch: int = 24
    learning_rate: float = 1e-3
    compile: bool = False

    def progress(self, position: Position) -> float:
        return max(position.step / self.steps, position.seconds / (60 * self.minutes))


class Objective(nn.Module):
    """The loss of a batch. Parameters that a subclass adds are trained too, but are no part of the model."""

    def __init__(self, model: SOLOv2) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor, targets: Targets) -> Tensor:
        return solov2_loss(self.model(pixels), targets)


def precision_on(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    return torch.float16 if gpu_capability() == TURING else torch.bfloat16  # Turing has no BF16.


class Training:
    """`average` is a moving average of the weights."""

    def __init__(self, objective: Objective, data: TrainingSet, recipe: Recipe) -> None:
        self._data, self._recipe, self._device = data, recipe, data.pixels.device
        self._objective = objective.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        model = objective.model.train()
        self.average, self.position = copy.deepcopy(model).eval(), Position()
        self._averaged, self._current = (
            [t for t in m.state_dict().values() if t.is_floating_point()] for m in (self.average, model)
        )
        self._precision = precision_on(self._device)
        self._optimizer = Optimizer(objective, self._device, scale_loss=self._precision == torch.float16)
        # A step changes these, and draws its random numbers, long before it changes a weight.
        self._statistics = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
        self._settled_statistics = [buffer.clone() for buffer in self._statistics]
        self._settle()

    def run(self, report: Callable[[str, SOLOv2], None]) -> SOLOv2:
        """Return the average. `report` gets a line of progress and the average so far."""
        recipe, reported, last_tick = self._recipe, -math.inf, 0.0
        draw = torch.compile(self._next_batch) if recipe.compile else self._next_batch
        forward = torch.compile(self._loss_of) if recipe.compile else self._loss_of
        while (progress := recipe.progress(self.position)) < 1:
            mixing = torch.full((), mixing_at(progress), device=self._device)  # A number would recompile.
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):
                loss = forward(*draw(mixing))
                self._optimizer.backward(loss)
            with held_interrupts():
                step, tick = self.position.step + 1, time.monotonic()
                self._optimizer.step(recipe.learning_rate * rate_at(progress))
                torch._foreach_lerp_(self._averaged, self._current, max(1 - _AVERAGE_DECAY, 10 / (step + 9)))
                seconds, last_tick = self.position.seconds + tick - (last_tick or tick), tick
                self.position = Position(step, seconds)
                self._settle()
            done = min(recipe.progress(self.position), 1)
            if done == 1 or seconds - reported >= _SECONDS_BETWEEN_REPORTS:
                if not (loss.isfinite() and self.is_finite()):
                    raise LabError(f"The training has diverged by step {step}. Lower the learning rate.")
                reported = seconds
                report(f"{done:4.0%}  step {step}  {seconds:.0f} s  loss {loss.item():.3f}", self.average)
        return self.average

    def is_finite(self) -> bool:
        return bool(torch.stack([tensor.isfinite().all() for tensor in self._averaged]).all())

    def snapshot(self) -> Snapshot:
        """As of the last whole step, even if the next was interrupted. Its tensors are not copies."""
        torch._foreach_copy_(self._statistics, self._settled_statistics)
        parts = {
            "weights": self._objective.state_dict(),
            "optimizer": self._optimizer.state(),
            "random": self._random,
        }
        state = {f"{part}/{name}": t for part, tensors in parts.items() for name, t in tensors.items()}
        return Snapshot(self.average, state, self.position)

    def restore(self, snapshot: Snapshot) -> None:
        average, state, position = snapshot

        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}

        self.average.load_state_dict(average.state_dict())
        self._objective.load_state_dict(part("weights/"))
        self._optimizer.restore(part("optimizer/"))
        self.position, random = position, part("random/")
        if self._device.type not in random:  # It began on another kind of device.
            torch.manual_seed(position.step)
        elif self._device.type == "cuda":
            torch.cuda.set_rng_state(random["cuda"], self._device)
        else:
            torch.set_rng_state(random["cpu"])
        self._settle()

    def _settle(self) -> None:
        torch._foreach_copy_(self._settled_statistics, self._statistics)
        on_gpu = self._device.type == "cuda"
        self._random = {
            self._device.type: torch.cuda.get_rng_state(self._device) if on_gpu else torch.get_rng_state()
        }

    def _next_batch(self, mixing: Tensor) -> tuple[Tensor, Targets]:
        scenes = sample_scenes(self._data, self._recipe.batch, self._recipe.size, mixing)
        targets = make_targets(scenes, self.average.config.grids)
        return scenes.pixels.contiguous(memory_format=torch.channels_last), targets

    def _loss_of(self, pixels: Tensor, targets: Targets) -> Tensor:
        with torch.autocast(self._device.type, self._precision, enabled=self._precision != torch.float32):
            return self._objective(pixels, targets)
