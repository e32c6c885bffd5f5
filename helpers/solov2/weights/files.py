"""SOLOv2 weights on disk. Our own are a safetensors file with the config in its header."""

import io
import json
import textwrap
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from helpers.assets import PERSON_WEIGHTS
from helpers.base import cache
from helpers.base.files import StrPath, genuine_file, write_file
from helpers.errors import InputError
from helpers.solov2.model.config import SCORE_THRESHOLD, Config
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.weights.compact import compacted, expanded
from helpers.solov2.weights.mmdetection import load_checkpoint
from helpers.solov2.weights.published import PUBLISHED, fetch
from helpers.solov2.weights.torch_files import is_torch_file

_FORMAT = "trtlab-solov2"
_VERSION = "3"
PERSON_THRESHOLD = 0.65  # The shipped model's. docs/model-card.md says how it was chosen.
TRAINING_PREFIX = "training/"  # Such tensors are no part of the model.


def save_weights(model: SOLOv2, path: StrPath, *, compact: bool = False, coarseness: float = 0) -> None:
    """With `compact`, convolutions are rounded to 8 bits. A `coarseness` of 0.2 leaves 4 to 5."""
    tensors, header = stored_weights(model)
    write_stored(path, compacted(tensors, coarseness) if compact else tensors, header)


def stored_weights(model: SOLOv2) -> tuple[dict[str, Tensor], dict[str, str]]:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    return tensors, {"format": _FORMAT, "version": _VERSION, "config": json.dumps(asdict(model.config))}


def write_stored(path: StrPath, tensors: dict[str, Tensor], header: dict[str, str]) -> None:
    write_file(path, save(tensors, header))


def load_weights(path_or_name: StrPath | None = None) -> SOLOv2:
    """The model in evaluation mode, in FP32 on the CPU. By default, the shipped person model.

    Takes a file from `trtlab train`, an MMDetection checkpoint, or a name such as "coco-light-r18", which
    is downloaded once. See docs/checkpoints.md.
    """
    file = Path(path_or_name or PERSON_WEIGHTS)
    model = _model_in(_content_of(file), file)
    model.score_threshold = _threshold_of(file)
    return model


class Weights:
    """What `load_weights` would load, read now and unpacked only when `model` is called.

    A file that the cache has not seen is unpacked at once, so that a bad one is refused here.
    """

    def __init__(self, path_or_name: StrPath | None = None) -> None:
        self._file = Path(path_or_name or PERSON_WEIGHTS)
        self._held: bytes | SOLOv2 = _content_of(self._file)  # A training may replace the file meanwhile.
        self.digest = cache.cache_key(self._held)
        self.score_threshold = _threshold_of(self._file)
        key = cache.cache_key("classes", self.digest)
        classes = cache.load_or_make(key, lambda: json.dumps(self.model().config.classes).encode())
        self.classes: tuple[str, ...] = tuple(json.loads(classes))

    def model(self) -> SOLOv2:
        if isinstance(self._held, bytes):
            self._held = _model_in(self._held, self._file)
        self._held.score_threshold = self.score_threshold
        return self._held


def _content_of(file: Path) -> bytes:
    if str(file) in PUBLISHED and not file.is_file():
        return fetch(str(file))
    if not file.suffix and not file.exists():
        raise InputError(f"{file} is neither a file nor a published checkpoint ({', '.join(PUBLISHED)}).")
    with genuine_file(file, "a file of weights").open("rb") as stream:
        if not is_torch_file(stream):
            with _reading_safetensors(file), safe_open(file, "pt"):
                pass  # Another kind of file may be too large to read whole.
        return stream.read()


def _model_in(content: bytes, file: Path) -> SOLOv2:
    if is_torch_file(stream := io.BytesIO(content)):
        model = load_checkpoint(stream, str(file))
    else:
        model = stored_model(*_stored_in(content, file), file)
    for name, tensor in model.state_dict().items():
        if not tensor.sum().isfinite():  # Such a model would find nothing, and not say why.
            raise InputError(f"{file} is damaged, or its training diverged: {name} is not finite.")
    return model


def _threshold_of(file: Path) -> float:
    return PERSON_THRESHOLD if is_shipped(file) else SCORE_THRESHOLD


def is_shipped(path_or_name: StrPath | None) -> bool:
    file = Path(path_or_name or PERSON_WEIGHTS)
    return file.is_file() and file.samefile(PERSON_WEIGHTS)


def read_stored(file: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    return _stored_in(file.read_bytes(), file)


def _stored_in(content: bytes, file: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with _reading_safetensors(file):
        tensors = load(content)
    # The library gives the metadata only of a file on disk. It has checked this header.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return tensors, header.get("__metadata__") or {}


@contextmanager
def _reading_safetensors(file: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise InputError(
            f"{file} is neither a safetensors file nor a PyTorch checkpoint, or it was cut short: {error}"
        ) from error


def stored_model(tensors: dict[str, Tensor], header: dict[str, str], file: Path) -> SOLOv2:
    if header.get("format") != _FORMAT:
        raise InputError(f"{file} does not hold SOLOv2 weights written by `trtlab train`.")
    if header.get("version") not in ("1", "2", _VERSION):
        raise InputError(f"{file} has format version {header.get('version')}. Upgrade trtlab to read it.")
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(TRAINING_PREFIX)}
    try:
        config = TypeAdapter(Config).validate_json(header.get("config", ""))
        if header["version"] == "1":
            config = replace(config, norm="group")  # The only kind that it could hold.
        _check_widths(config, tensors)
        model = SOLOv2(config)
        model.load_state_dict(expanded(tensors, model.state_dict()))
    except ValidationError as error:
        first = error.errors()[0]
        cause = textwrap.shorten(": ".join(map(str, (*first["loc"][:1], first["msg"]))), 300)
        raise InputError(f"The config in the header of {file} is damaged: {cause}") from error
    except (KeyError, TypeError, ValueError, RuntimeError, zlib.error) as error:
        cause = textwrap.shorten(str(error), 300)  # PyTorch lists every tensor, on many lines.
        raise InputError(f"The weights in {file} do not fit the config in its header: {cause}") from error
    return model.eval()


def _check_widths(config: Config, tensors: dict[str, Tensor]) -> None:
    """A width that no tensor has could take all memory to build."""
    widths = {tensor.shape[0] for tensor in tensors.values() if tensor.ndim == 4}
    for name, value in asdict(config).items():
        if name.endswith("_channels") and value not in widths:
            raise ValueError(f"{name} is {value}")
