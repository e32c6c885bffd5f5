"""The file from which a stopped training goes on: weights, with the rest of its state beside them."""

import json
import os
import zlib
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from helpers.base.cache import cache_key, content_digest
from helpers.base.files import genuine_file, parse_json
from helpers.errors import InputError
from helpers.solov2.data.coco import Dataset
from helpers.solov2.training.loop import Position, Recipe, Snapshot, Training
from helpers.solov2.weights import files

_VERSION = "1"
_FIXED_SETTINGS = ("size", "batch", "learning_rate", "seed")


class _Saved(NamedTuple):
    snapshot: Snapshot
    job: dict[str, Any]


def unfinished_path(output: Path) -> Path:
    return output.with_name(f"{output.stem}.unfinished.safetensors")


class UnfinishedFile:
    """`snapshot` is what the file holds of this job. `obstacle` says why a file there holds nothing of it."""

    def __init__(self, path: Path, dataset: Dataset, start: Path, recipe: Recipe, seed: int) -> None:
        self.path = path
        saved = _read(path) if path.exists() else None
        self._job = asdict(recipe) | {"seed": seed, "data": _data_digest(dataset)}
        self._job["start"] = content_digest(start)
        if saved and start.exists() and start.samefile(path):
            self._job["start"] = saved.job["start"]
        self.obstacle = self._obstacle(saved, recipe) if path.exists() else None
        self.snapshot = saved.snapshot if saved and not self.obstacle else None

    def save(self, training: Training) -> None:
        average, state, position = training.snapshot()
        tensors, header = files.stored_weights(average)
        tensors |= {files.TRAINING_PREFIX + name: tensor.cpu().contiguous() for name, tensor in state.items()}
        header["training"] = json.dumps({"job": self._job, "position": position._asdict()})
        header |= {"training_version": _VERSION, "training_crc32": _checksum(tensors, header)}
        files.write_stored(self.path, tensors, header)

    def set_aside(self) -> Path:
        names = (self.path.with_stem(f"{self.path.stem}-{number}") for number in count(1))
        return self.path.rename(next(name for name in names if not os.path.lexists(name)))

    def _obstacle(self, saved: _Saved | None, recipe: Recipe) -> str | None:
        if saved is None:
            return "holds only weights, which --weights takes"
        changed = {name for name, value in self._job.items() if saved.job.get(name) != value}
        if changed & {"data", "start"}:
            return "was trained on other data" if "data" in changed else "began from other weights"
        if flags := [
            f"--{name.replace('_', '-')} {saved.job[name]}" for name in _FIXED_SETTINGS if name in changed
        ]:
            return f"was trained with {' '.join(flags)}"
        if changed & {"steps", "minutes"} and recipe.progress(saved.snapshot.position) >= 1:
            return "has reached the end of this schedule"
        return None


def _data_digest(dataset: Dataset) -> str:
    examples = []
    for example in dataset.examples:
        masks = [[each.label, each.is_crowd, str(each.rle["counts"])] for each in example.annotations]
        examples.append(json.dumps([example.path.name, example.path.stat().st_size, masks]))
    return cache_key(json.dumps(dataset.classes), *examples)


def _read(path: Path) -> _Saved | None:
    """None for a file of weights alone, as release 0.1 left."""
    try:
        tensors, header = files.read_stored(genuine_file(path, "an unfinished training"))
        prefix = files.TRAINING_PREFIX
        state = {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
        if not state:
            return None
        if (version := header.get("training_version", _VERSION)) != _VERSION:
            raise InputError(f"{path} has training version {version}. Upgrade trtlab to resume it.")
        if header.get("training_crc32") != _checksum(tensors, header):
            raise InputError(f"{path} was changed after it was written.")
        facts, average = parse_json(header["training"]), files.stored_model(tensors, header, path)
        return _Saved(Snapshot(average, state, Position(**facts["position"])), facts["job"])
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}. To start afresh, move that file away.") from error


def _checksum(tensors: dict[str, Tensor], header: dict[str, str]) -> str:
    """Damage would otherwise show only hours later, as a worse model."""
    checksum = zlib.crc32(f"{header.get('config')}{header.get('training')}".encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
