"""`judge_values` on plain arrays, with no model behind them."""

import numpy as np
import pytest

from helpers.workflow.comparison.faithfulness import judge_values

RANDOM = np.random.default_rng(0)


def test_a_small_object_that_is_lost_from_a_label_map_is_unfaithful():
    labels = np.zeros((256, 256), np.int64)
    labels[:6, :10] = 1
    assert not judge_values("y", labels, np.zeros_like(labels), [labels]).passed


@pytest.mark.parametrize(("share", "fault", "passed"), [(1, 0, True), (0.2, 0, True), (0, 0.05, False)])
def test_truncation_excuses_only_an_error_in_its_own_direction(share, fault, passed):
    expected, bias, other = RANDOM.standard_normal((3, 64, 64), np.float32)
    actual, *draws = expected + 0.002 * RANDOM.standard_normal((4, 64, 64), np.float32)
    actual = actual + share * 0.1 * bias + fault * other
    assert judge_values("y", expected, actual, draws, [draws[0] + 0.1 * bias]).passed == passed


@pytest.mark.parametrize(
    ("dropped", "lookalikes", "scale", "passed"),
    [(10, 0, 1, True), (0, 2, 1, True), (0, 5, 1, False), (10, 0, 1.05, False)],
)
def test_picked_rows_may_be_ones_that_the_emulation_dropped_or_lookalikes(dropped, lookalikes, scale, passed):
    expected, other = RANDOM.standard_normal((2, 1, 100, 256), np.float32)
    actual, draw = expected + 0.005 * RANDOM.standard_normal((2, 1, 100, 256), np.float32)
    draw[:, :dropped] = expected[:, :dropped]
    actual[:, 100 - lookalikes :] += 0.2 * other[:, :lookalikes]
    assert judge_values("y", expected, actual * scale, [draw], row_axis=1).passed == passed
    assert not judge_values("y", expected, actual * scale, [draw]).passed


def test_a_list_s_best_rows_are_never_taken_for_lookalikes():
    expected = np.zeros((1, 100, 6), np.float32)
    expected[0, :2] = [10, 20, 300, 400, 0.95, 0], [200, 20, 500, 400, 0.85, 0]
    moved = expected + np.float32([5, 0, 5, 0, 0, 0]) * (expected[..., 4:5] > 0)
    assert not judge_values("y", expected, moved, [expected * np.float32(1.0001)], row_axis=1).passed
