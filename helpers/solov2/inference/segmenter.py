"""SOLOv2 on any backend: a frame in, instances out."""

import logging
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch

from helpers.base.files import StrPath
from helpers.base.gpu import gpu_usable
from helpers.engines import EngineRunner
from helpers.engines.plan_files import read_sidecar, sidecar_path
from helpers.errors import InputError
from helpers.runner import Runner, Tensors, check_input_names
from helpers.solov2.choices import BACKENDS
from helpers.solov2.export.end_to_end import INPUT_NAME, OUTPUT_NAMES, example_input
from helpers.solov2.export.metadata import parse_metadata
from helpers.solov2.inference.instances import Instances
from helpers.solov2.inference.masks import Enlarger, describe_masks
from helpers.solov2.inference.runners import check_backend, fastest_backend, open_for_size, warmed
from helpers.solov2.model.config import DEFAULT_SIZE, SCORE_THRESHOLD, Shape, Size, check_threshold, shape_of
from helpers.solov2.model.geometry import fitted_shape, letterbox, rectangle_for
from helpers.solov2.weights.files import Weights, is_shipped

_SHAPES_KEPT = 3  # Each has its own copy of the weights.
_log = logging.getLogger(__name__)


class Candidates(NamedTuple):
    """A frame's candidates, the best first."""

    slots: np.ndarray
    """Their places in the graph's outputs."""
    labels: list[str]
    scores: list[float]


class RunnerPerShape:
    """Opens a runner for each shape of input that it meets, and keeps the latest few."""

    def __init__(self, backend: str, open_for: Callable[[Shape], Runner]) -> None:
        self.backend = backend
        on_gpu = backend != "ort-cpu" and gpu_usable()
        self.device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
        self.open_for = lru_cache(_SHAPES_KEPT)(open_for)

    def __call__(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        check_input_names(inputs, [INPUT_NAME])
        _, height, width, _ = inputs[INPUT_NAME].shape
        return self.open_for((height, width))(inputs)


class Segmenter:
    """Call it with an H x W x 3 uint8 RGB frame. `runner` runs the graph of `export_solov2`.

    `size` is that of the graph. The attribute `size` is its longer side. With no `classes`, the
    labels are "class 0", "class 1" and so on.
    """

    precision: str | None = None
    """What `open_segmenter` chose. An engine or a runner of your own does not say."""

    def __init__(
        self,
        runner: Runner,
        classes: tuple[str, ...],
        size: Size,
        score_threshold: float = SCORE_THRESHOLD,
        batch: int = 1,
    ) -> None:
        check_threshold(score_threshold)
        self.runner = runner
        self.classes = classes
        self._shape = shape_of(size)
        self.size = max(self._shape)
        self.score_threshold = score_threshold
        self.batch = batch

    def __call__(self, frame: np.ndarray) -> Instances:
        frames = torch.tensor(np.ascontiguousarray(frame[None]), device=self.runner.device)
        return self.segment_batch(frames)[0]

    @property
    def runs_on(self) -> str:
        """Such as "ort-cpu in INT8"."""
        return self.runner.backend + (f" in {self.precision.upper()}" if self.precision else "")

    def prepare(self, height: int, width: int) -> Size:
        """Export, build and load what frames of this shape need, and return the network's input size."""
        if isinstance(self.runner, RunnerPerShape):
            self.runner.open_for(shape := rectangle_for(height, width, self.size))
            return shape
        rows, columns = fitted_shape(height, width, self.size)
        if rows > self._shape[0] or columns > self._shape[1]:
            raise InputError(
                f"A frame of {width}x{height} does not fit an input of {self._shape[1]}x{self._shape[0]}. "
                "A square input takes any frame."
            )
        return self.size if self._shape[0] == self._shape[1] else self._shape

    def segment_batch(self, frames: torch.Tensor) -> list[Instances]:
        """Up to `batch` frames of one size, on the runner's device."""
        count, height, width, _ = frames.shape
        outputs = self.run(letterbox(frames, self.prepare(height, width)))
        scores, labels = (outputs[name][:count].cpu().numpy() for name in ("scores", "labels"))
        maps = outputs["masks"][:count]
        enlarge = Enlarger((maps.shape[2], maps.shape[3]), (height, width), maps.device)
        return [_instances(*frame, enlarge) for frame in zip(self.choose(scores, labels), maps, strict=True)]

    def run(self, images: torch.Tensor) -> Tensors:
        """The graph's outputs for up to `batch` inputs. The next call may overwrite them."""
        if missing := max(0, self.batch - len(images)):
            images = torch.cat([images, images.new_zeros(missing, *images.shape[1:])])
        return self.runner({INPUT_NAME: images})

    def choose(self, scores: np.ndarray, labels: np.ndarray) -> list[Candidates]:
        """Each frame's candidates that score above the threshold."""
        if self.classes and labels.max() >= len(self.classes):
            raise InputError(
                "The engine has more classes than the weights. Give the weights it was made from."
            )
        # For all frames at once: each of NumPy's sorts would let another thread take the GIL.
        counts = (scores > self.score_threshold).sum(1).tolist()
        slots = np.argsort(-scores, stable=True)[:, : max(counts)]
        best = (np.take_along_axis(table, slots, 1).tolist() for table in (labels, scores))
        return [
            Candidates(places[:count], list(map(self._name, numbers[:count])), values[:count])
            for count, places, numbers, values in zip(counts, slots, *best, strict=True)
        ]

    @property
    def longest_labels(self) -> tuple[str, ...]:
        """No label that this model gives is longer than all of these."""
        return self.classes or (self._name(9999),)

    def _name(self, label: int) -> str:
        return self.classes[label] if self.classes else f"class {label}"


def _instances(chosen: Candidates, maps: torch.Tensor, enlarge: Enlarger) -> Instances:
    slots = torch.tensor(chosen.slots.tolist() or [-1], device=maps.device)
    masks = maps.new_empty((len(slots), *enlarge.frame), dtype=torch.bool)
    described = describe_masks(maps[slots, None], slots[:, None], enlarge, out=masks[:, None])
    boxes = described["boxes"][:, 0].cpu().numpy()
    visible = boxes[:, 2] > 0  # A mask can lie wholly in the padding.
    return Instances(
        list(compress(chosen.labels, visible)),
        list(compress(chosen.scores, visible)),
        masks if visible.all() else masks[torch.from_numpy(visible)],
        boxes[visible],
    )


def open_segmenter(
    *,
    backend: str = "auto",
    weights: StrPath | None = None,
    engine: StrPath | None = None,
    size: int | None = None,
    long_side: int | None = None,
    precision: str | None = None,
    score_threshold: float | None = None,
    batch: int = 1,
) -> Segmenter:
    """Export, build and load as the backend needs, through the cache. `runner.backend` names what runs.

    The network's input follows each frame's proportions, with `long_side` pixels on its longer side, and
    is built at the first frame of that shape. With `size`, it is one square, built at once.

    The precision defaults to fp16 on a GPU, but for `torch`; `ort-cpu` also takes int8. With "auto",
    as in `trtlab segment`, it takes int8 for the shipped weights, whose accuracy in it is known.

    An `engine` has its own size, batch and precision. Its sidecar gives the class names, or else
    `weights` do.

    `score_threshold` defaults to the model's own: 0.65 for the shipped one, and 0.5 for others.
    """
    if score_threshold is not None:
        check_threshold(score_threshold)
    if backend not in BACKENDS:
        raise InputError(f"The backend is one of {', '.join(BACKENDS)}, not {backend!r}.")
    automatic, precision = precision == "auto", None if precision == "auto" else precision
    if engine:
        if backend not in ("auto", "tensorrt") or size or long_side or precision or batch != 1:
            raise InputError("An engine runs on tensorrt, with the size, batch and precision built into it.")
        return _on_engine(engine, Weights(weights) if weights else None, score_threshold)

    model = Weights(weights)
    if score_threshold is not None:
        model.score_threshold = score_threshold
    if size is not None and long_side is not None:
        raise InputError("Give the size of a square input or the long side of a fitted one, not both.")
    side = next(side for side in (size, long_side, DEFAULT_SIZE) if side is not None)
    example_input(side, batch)  # Refuses a bad size or batch.
    backend = fastest_backend() if backend == "auto" else backend
    if automatic and backend == "ort-cpu" and is_shipped(weights):
        precision = "int8"
    precision = _checked_precision(backend, precision)
    open_for = partial(open_for_size, model, backend, precision, batch)
    runner = RunnerPerShape(backend, open_for) if size is None else open_for(size)
    segmenter = Segmenter(runner, model.classes, side, model.score_threshold, batch)
    segmenter.precision = precision
    return segmenter


def _checked_precision(backend: str, precision: str | None) -> str:
    if backend == "torch":
        if precision not in (None, "fp32"):
            raise InputError("The torch backend is the reference, and runs in fp32 only.")
        return "fp32"
    if precision not in (None, "fp32", "fp16", "int8"):
        raise InputError(f"The precision is auto, fp32, fp16 or int8, not {precision!r}.")
    if precision == "int8" and backend != "ort-cpu":
        raise InputError("int8 is for the ort-cpu backend only.")
    check_backend(backend)
    return precision or ("fp32" if backend == "ort-cpu" else "fp16")


def _classes_and_threshold(plan: StrPath, model: Weights | None) -> tuple[tuple[str, ...], float]:
    sidecar = read_sidecar(plan)
    stored = parse_metadata(sidecar.metadata if sidecar else {}, sidecar_path(plan))
    classes, threshold = (model.classes, model.score_threshold) if model else ((), SCORE_THRESHOLD)
    if classes and stored.classes and classes != stored.classes:
        raise InputError(
            f"{plan} was built for other classes than these weights have. Leave the weights out."
        )
    if not (classes := stored.classes or classes):
        _log.warning(
            "%s comes with no class names, so its classes are numbered. For names, give its --weights, or "
            "make it again with `trtlab export` and `trtlab build`.",
            plan,
        )
    return classes, threshold if stored.score_threshold is None else stored.score_threshold


def _on_engine(path: StrPath, model: Weights | None, score_threshold: float | None) -> Segmenter:
    runner = EngineRunner(path, replay=True)
    if runner.input_names != [INPUT_NAME] or set(runner.output_names) != set(OUTPUT_NAMES):
        raise InputError(f"{path} is not a SOLOv2 engine. Make one with `trtlab export` and `trtlab build`.")
    classes, threshold = _classes_and_threshold(path, model)
    score_threshold = threshold if score_threshold is None else score_threshold
    batch, height, width, _ = runner.engine.get_tensor_shape(INPUT_NAME)
    size = height, width
    return Segmenter(warmed(runner, size, batch), classes, size, score_threshold, batch)
