"""From COCO files to a file of weights, resuming a stopped run: the work of `trtlab train`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from helpers.base.files import check_output_file, refuse_overwriting
from helpers.base.gpu import gpu_usable
from helpers.base.interrupts import held_interrupts
from helpers.solov2.data.coco import Dataset, read_all
from helpers.solov2.model.config import Config, check_size
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.training.data import load_training_set
from helpers.solov2.training.loop import Objective, Recipe, Training
from helpers.solov2.training.start import from_backbone, from_weights
from helpers.solov2.training.unfinished import UnfinishedFile, unfinished_path
from helpers.solov2.weights import save_weights


def train_from_files(
    data: Sequence[Path],
    output: Path,
    recipe: Recipe,
    *,
    backbone: str,
    weights: Path | None,
    seed: int,
    compact: bool,
) -> None:
    """Progress is shown on standard output. An interrupt saves the work so far, and says where."""
    check_size(recipe.size)
    refuse_overwriting(output, *data, weights, backbone)
    check_output_file(output)
    # An earlier file of the final name is kept until this run has ended well.
    check_output_file(path := unfinished_path(output))
    refuse_overwriting(path, output, *data, backbone)
    dataset = read_all(data)
    unfinished = UnfinishedFile(path, dataset, Path(weights or backbone), recipe, seed)
    torch.manual_seed(seed % 2**64)
    if unfinished.snapshot:
        model = SOLOv2(unfinished.snapshot.average.config)
    elif weights:
        model = from_weights(weights, dataset.classes)
    else:
        model = from_backbone(backbone, Config(dataset.classes))
    training = _start_or_resume(model, dataset, recipe, unfinished)

    def save_and_report(line: str, average: SOLOv2) -> None:
        unfinished.save(training)
        print(line, flush=True)

    try:
        save_weights(training.run(save_and_report), output, compact=compact)
    except KeyboardInterrupt:
        with held_interrupts():
            if training.position.step and training.is_finite():
                unfinished.save(training)
            if path.exists():
                notice = f"Stopped. The work so far is in {path}. Repeat the command to resume."
                with suppress(OSError):  # After SIGHUP there is no terminal.
                    print(notice, file=sys.stderr)
        raise
    path.unlink(missing_ok=True)


def _start_or_resume(model: SOLOv2, dataset: Dataset, recipe: Recipe, unfinished: UnfinishedFile) -> Training:
    report = partial(print, flush=True)
    device = torch.device("cuda" if gpu_usable() else "cpu")
    report(f"Training on {device.type}: {len(dataset.examples)} images of {', '.join(dataset.classes)}")
    data = load_training_set(dataset.examples, dataset.classes, recipe.size, device)
    training = Training(Objective(model), data, recipe)
    if earlier := unfinished.snapshot:
        training.restore(earlier)
        done = min(recipe.progress(earlier.position), 1)
        report(f"Resuming from {unfinished.path} after step {earlier.position.step}, at {done:.0%}")
    elif unfinished.obstacle:
        report(f"{unfinished.path} {unfinished.obstacle}.")
        report(f"That file is kept as {unfinished.set_aside()}, and this training starts afresh.")
    return training
