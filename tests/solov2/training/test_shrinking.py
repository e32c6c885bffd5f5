from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from helpers.solov2.weights.compact import compacted, expanded
from tools.average_weights import mean_of
from tools.shrink_weights import input_moments, moved_statistics, rounded_in_turn


def test_rounding_in_turn_changes_a_layer_s_output_less_than_rounding_to_the_nearest():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(64, 80, 3, padding=1, bias=False))
    mixing = torch.randn(64, 12, 1, 1)
    seen, unseen = (F.conv2d(torch.randn(8, 12, 20, 20), mixing).relu() for _ in range(2))
    tensors = model.state_dict()

    def error(*rounding):
        weight = expanded(compacted(tensors, 1.0, *rounding), tensors)["0.weight"]
        return F.mse_loss(F.conv2d(unseen, weight, padding=1), model(unseen))

    assert error(partial(rounded_in_turn, input_moments(model, [seen]))) < 0.4 * error()


def test_a_carried_error_never_leaves_the_range_of_int8():
    twins = {"weight": torch.ones(64, 64)}
    levels = rounded_in_turn(twins, "weight", torch.tensor([0.49] * 63 + [127]).view(1, 64, 1, 1))
    assert levels.max() == 127


def test_batch_statistics_move_only_as_far_as_rounding_moved_them():
    def statistics(mean, variance):
        return {"bn.running_mean": torch.tensor(mean), "bn.running_var": torch.tensor(variance)}

    own, before = statistics([1.0, 0], [4.0, 0]), statistics([5.0, 0], [2.0, 0])
    moved = moved_statistics(own, before, statistics([5.5, 0], [3.0, 0]))
    torch.testing.assert_close(moved, statistics([1.5, 0], [6.0, 0]))


def test_the_mean_of_models_keeps_their_counters_whole():
    mean = mean_of([{"weight": torch.tensor([n, 2.0 * n]), "count": torch.tensor(n)} for n in (1, 2, 6)])
    assert mean["weight"].tolist() == [3, 6] and mean["count"].dtype == torch.int64
