import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.solov2 import letterbox, matrix_nms, open_segmenter
from helpers.solov2.inference.masks import Enlarger
from helpers.solov2.model.config import Config
from helpers.solov2.model.decoding import Decoder, candidates_for
from helpers.solov2.model.geometry import fitted_shape
from helpers.solov2.model.head import RawOutputs

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def matrix_nms_as_a_loop(scores, labels, ious):
    ranking = sorted(range(len(scores)), key=lambda index: -scores[index])
    own_overlap, result = {}, list(scores)
    for rank, j in enumerate(ranking):
        rivals = [i for i in ranking[:rank] if labels[i] == labels[j]]
        own_overlap[j] = max((ious[i][j] for i in rivals), default=0)
        result[j] *= min([1, *(math.exp(-2 * (ious[i][j] ** 2 - own_overlap[i] ** 2)) for i in rivals)])
    return result


@seeded
@given(
    st.lists(st.tuples(st.sampled_from([0, 0.2, 0.5, 0.9]), st.integers(0, 1)), min_size=1, max_size=8),
    st.integers(0, 99),
)
def test_matrix_nms_matches_a_plain_loop_even_with_tied_scores(candidates, seed):
    scores, labels = zip(*candidates, strict=True)
    upper = torch.rand(len(scores), len(scores), generator=torch.Generator().manual_seed(seed)).triu(1)
    ious = upper + upper.T + torch.eye(len(scores))
    result = matrix_nms(torch.tensor(scores).float(), torch.tensor(labels), ious)
    assert result.tolist() == pytest.approx(matrix_nms_as_a_loop(scores, labels, ious.tolist()), abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_two_copies_of_a_mask_too_large_for_fp16_to_count(dtype):
    logits = [torch.full((1, 1, 1, 1), value, dtype=dtype) for value in (3.0, 2.0, -9.0, -9.0, -9.0)]
    raw = RawOutputs(
        logits, [torch.ones(1, 1, 1, 1, dtype=dtype)] * 5, torch.full((1, 1, 300, 300), 20.0, dtype=dtype)
    )
    scores, _, _ = Decoder(Config(grids=(1,) * 5), candidates=3)(raw)
    expected = [1 / (1 + math.exp(-3)), math.exp(-2) / (1 + math.exp(-2)), 0]
    assert scores[0].tolist() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("threshold", "people"), [(0.65, 60), (0.5, 80)])
def test_the_duplicates_in_a_crowd_take_nobodys_place(threshold, people):
    """Each person is found on three grids, with a mask that is one row of the features."""
    logits, kernels = torch.full((1, 1, 20, 20), -9.0), torch.zeros(1, 80, 20, 20)
    for person in range(people):
        cell = 2 * (person // 10), 2 * (person % 10)
        logits[0, 0, *cell], kernels[0, person, *cell] = 0.7 + person / 200, 1
    features = (40 * torch.eye(80) - 20)[None, :, :, None].expand(-1, -1, -1, 40)
    raw = RawOutputs([logits] * 3 + [torch.full_like(logits, -9)] * 2, [kernels] * 5, features)
    [scores], _, [masks] = Decoder(Config(grids=(20,) * 5), candidates_for(threshold))(raw)
    assert len(scores) == 100
    assert sorted(masks[scores > threshold, :, 0].argmax(1).tolist()) == list(range(people))


@pytest.mark.parametrize(("threshold", "candidates"), [(None, 200), (0.6, 500)])
def test_the_decoding_is_sized_for_the_threshold(threshold, candidates):
    runner = open_segmenter(backend="torch", size=64, score_threshold=threshold).runner
    assert runner._module.decoder.candidates == candidates


@seeded
@given(st.integers(40, 300), st.integers(40, 300))
def test_a_mask_comes_back_from_the_letterbox_where_it_was(height, width):
    mask = torch.zeros(height, width, dtype=torch.bool)
    mask[height // 2 :, width // 3 :] = True
    square = letterbox(mask[..., None].expand(-1, -1, 3).byte() * 255, 512)
    probabilities = torch.nn.functional.avg_pool2d(square[None, ..., 0] / 255, 4)
    restored = Enlarger((128, 128), (height, width), probabilities.device)(probabilities)[0]
    assert (restored & mask).sum() / (restored | mask).sum() > 0.9


def test_a_sliver_of_a_frame_keeps_one_row():
    assert fitted_shape(1, 5000, 704) == (1, 704)
