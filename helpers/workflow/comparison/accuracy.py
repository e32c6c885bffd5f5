"""Whether a precision is good enough, said in each output's own terms."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from helpers.measure.channels import channel_scales
from helpers.measure.differences import counted_values, finite_pair
from helpers.workflow.comparison import candidates
from helpers.workflow.comparison.audio import is_audio, loudness, spectral_cosine
from helpers.workflow.comparison.classes import as_logits, class_axis, shared_probability, top_agrees
from helpers.workflow.comparison.detections import match_detections
from helpers.workflow.comparison.outputs import OutputTraits
from helpers.workflow.comparison.overlaps import cosines
from helpers.workflow.comparison.rows import Pairing, RowSet, is_count, real_rows
from helpers.workflow.preparation.input_arrays import Arrays

MAX_LOSSES = {
    "top-1 agreement": 0.01,
    "shared probability": 0.05,
    "cosine": 0.01,
    "matched boxes": 0.05,
    "matched masks": 0.05,
    "matched rows": 0.05,
    "spectral cosine": 0.01,
    "loudness": 0.1,
    "equal values": 0.01,
    "close values": 0.01,
}
RELATIVE_ERROR = "relative error"
DETECTION_MEASURES = ("matched boxes", "matched masks")
_LEVELS = 32
"""Small integers that take so many values are measured ones, such as a picture's."""
_LOGITS = re.compile("logit|prob", re.IGNORECASE)
_EMBEDDINGS = re.compile("embed|hidden|feature|pool", re.IGNORECASE)
Pair = tuple[np.ndarray, np.ndarray]


class Score(NamedTuple):
    """1 is perfect, but for the relative error."""

    output: str
    measure: str
    value: float


@dataclass(frozen=True)
class Accuracy:
    output: str
    measure: str
    value: float
    loss: float
    max_loss: float
    passed: bool


class Sample(NamedTuple):
    expected: Arrays
    actual: Arrays
    aligned: Arrays
    """`actual`, with its rows in the reference's order."""
    pairings: Mapping[RowSet, Pairing]


def score_outputs(
    traits: OutputTraits, row_sets: Sequence[RowSet], samples: Sequence[Sample], on_noise: bool
) -> Iterator[Score]:
    """The samples hold only outputs that can be compared: no NaN, and no other shape but for audio."""
    first = samples[0].expected
    counts = [name for name in traits.picked if row_sets and is_count(name, first.get(name, np.empty(0)))]
    left = [name for name in first if name not in counts]
    detected: list[Score] = []
    for row_set in row_sets:
        score, covered = _score_rows(row_set, samples, traits, on_noise)
        detected.append(score)
        left = [name for name in left if name not in covered]
    for layout in candidates.find_layouts({name: first[name] for name in left}):
        lost = [candidates.count_lost(layout.read(s.expected), layout.read(s.aligned)) for s in samples]
        detected.append(Score(", ".join(layout.names), "matched boxes", _kept_share(lost)))
        left = [name for name in left if name not in layout.names or layout.has_more(first)]
    yield from detected
    is_detector = any(score.measure != "matched rows" for score in detected)
    for name in left:
        filled = [sample for sample in samples if sample.expected[name].size]
        if filled and first[name].dtype.kind == "f":
            pairs = [(sample.expected[name], sample.aligned[name]) for sample in filled]
            yield from _score_floats(name, traits.makers[name], pairs, is_detector)
        elif filled:
            yield _score_integers(name, filled)


def _score_integers(name: str, samples: Sequence[Sample]) -> Score:
    first = samples[0].expected[name]
    are_levels, counts = first.itemsize <= 2 and len(np.unique(first)) >= _LEVELS, []
    for expected, _, actual, _ in samples:
        if are_levels:
            levels = expected[name].astype(int)
            wrong = np.abs(actual[name] - levels) > max(np.ptp(levels) / 100, 1)
        else:
            wrong = (actual[name] != expected[name]) & ~_follows_its_scores(name, expected, actual)
        counted = counted_values(expected[name])
        counts.append((min(int(np.count_nonzero(wrong)), counted), counted))
    return Score(name, "close values" if are_levels else "equal values", _kept_share(counts))


def _follows_its_scores(name: str, expected: Arrays, actual: Arrays) -> np.ndarray:
    """Where a label is the best class of another output, whose own measure knows the near ties."""
    labels = expected[name]
    for other, scores in expected.items():
        for axis, width in enumerate(scores.shape if scores.dtype.kind == "f" else ()):
            if (
                scores.size == width * labels.size > 0
                and (scores.argmax(axis).ravel() == labels.ravel()).all()
            ):
                return actual[name] == actual[other].argmax(axis).reshape(labels.shape)
    return np.zeros(labels.shape, bool)


def _score_floats(name: str, maker: str, pairs: Sequence[Pair], is_detector: bool) -> Iterator[Score]:
    first = pairs[0][0]
    if is_audio(first) or any(a.shape != b.shape for a, b in pairs):
        yield Score(name, "spectral cosine", min(spectral_cosine(*pair) for pair in pairs))
        yield Score(name, "loudness", min(loudness(*pair) for pair in pairs))
        return
    finite, axis = [finite_pair(*pair) for pair in pairs], 1 if first.ndim == 4 else -1
    width = first.shape[axis] if 2 <= first.ndim <= 4 else 0
    are_classes = width > 1 and (_LOGITS.search(name) or maker in ("Softmax", "LogSoftmax"))
    if is_detector:  # Masks, or what they are made from. Boxes beside them must not outweigh them.
        scaled = ((np.stack(pair) / channel_scales(pair[0])).reshape(2, 1, -1) for pair in finite)
        yield Score(name, "cosine", _mean(cosines(*pair) for pair in scaled))
    elif are_classes and (classes := class_axis(first, axis)) is not None:
        logits = [as_logits(_rows(a, classes), _rows(b, classes)) for a, b in pairs]
        yield Score(name, "top-1 agreement", _mean(top_agrees(a, b) for a, b in logits))
        yield Score(name, "shared probability", _mean(shared_probability(*pair) for pair in logits))
    elif width >= 16 and (_EMBEDDINGS.search(name) or "Normalization" in maker):
        yield Score(name, "cosine", _mean(cosines(_rows(a, axis), _rows(b, axis)) for a, b in finite))
    else:
        if first.ndim == 2 and width > 1 and maker in ("Gemm", "MatMul"):  # A classifier's head, most likely.
            yield Score(name, "top-1 agreement", _mean(top_agrees(*pair, slack=0.01) for pair in finite))
        if all(a.size == 1 for a, _ in finite):  # One value may be near 0 by chance.
            finite = [(np.ravel([a for a, _ in finite]), np.ravel([b for _, b in finite]))]
        yield Score(name, RELATIVE_ERROR, max(_relative_error(*pair) for pair in finite))


def _score_rows(
    row_set: RowSet, samples: Sequence[Sample], traits: OutputTraits, on_noise: bool
) -> tuple[Score, list[str]]:
    """Also the outputs that the score covers. Others, such as masks beside boxes, get their own."""
    label = ", ".join(row_set.names)
    tables = (zip(row_set.tables(s.expected), row_set.tables(s.actual), strict=True) for s in samples)
    filled = [(a, b) for a, b in chain(*tables) if len(real_rows(a)) or len(real_rows(b))]
    if found := match_detections(filled, traits.thresholds):
        masks = found.region if found.are_masks else None
        covered = [name for name, part in filled[0][0].items() if part.shape[1] <= 6 or name == masks]
        # What a detector faintly sees in noise lies near its inner thresholds, where rounding decides.
        by_chance = 1 + found.total // 5 if on_noise and found.are_faint else 0
        share = _kept_share([(max(found.lost - by_chance, 0), found.total)])
        return Score(label, "matched masks" if masks else "matched boxes", share), covered
    pairings = [sample.pairings[row_set] for sample in samples]
    # The last row of a list may tie with the first that was left out.
    counts = [(max(pairing.unpaired - (pairing.rows >= 5), 0), pairing.rows) for pairing in pairings]
    covered = [name for name in row_set.names if samples[0].expected[name].dtype.kind != "f"]
    return Score(label, "matched rows", _kept_share(counts)), covered


def _mean(parts: Iterable[np.ndarray]) -> float:
    return float(np.concatenate(list(parts)).mean())


def _kept_share(counts: Sequence[tuple[int, int]]) -> float:
    return 1 - sum(lost for lost, _ in counts) / max(sum(total for _, total in counts), 1)


def _rows(values: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])


def _relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """The norm of the difference over that of the reference, in the worst set of channels of one scale."""
    scales = channel_scales(expected)
    _, sets = np.unique(scales, return_inverse=True)
    sets = np.broadcast_to(sets.reshape(scales.shape), expected.shape).ravel()
    errors, sizes = (np.bincount(sets, np.square(x / scales).ravel()) for x in (actual - expected, expected))
    return float(np.sqrt(np.max(errors / np.maximum(sizes, 1))))
