import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from helpers.graphs.passes.registry import rewrite

pytestmark = pytest.mark.filterwarnings("ignore")


def best_class(x, nms):
    scores, labels = x[:, 4:].max(1)
    mask = scores > 0.8
    boxes, scores, labels = x[:, :4][mask], scores[mask], labels[mask]
    keep = nms(boxes + labels[:, None] * 2, scores)
    return torch.cat([boxes[keep], scores[keep, None], labels[keep, None].float()], 1)


def every_class(x, nms):
    places, labels = torch.where(x[:, 4:] > 0.8)
    boxes = x[places, :4]
    return nms(boxes + labels[:, None] * (boxes.max() + 1), x[places, labels + 4])


def padded_again(x, nms):
    rows = best_class(x, nms)[:20]
    return pad(rows, (0, 0, 0, 20 - rows.shape[0]))


def sorted_first(x, nms):
    x = x[x[:, 4] > 0.8]
    x = x[x[:, 4].argsort(descending=True)]
    return x[nms(x[:, :4], x[:, 4])]


def scaled_by_the_mean(x, nms):
    x = x[x[:, 4] > 0.8]
    return x[nms(x[:, :4], x[:, 4])] / x.mean()


def twice(x, nms):
    x = x[x[:, 4] > 0.5]
    x = x[x[:, 5] > 0.5]
    return x[nms(x[:, :4], x[:, 4])]


@pytest.fixture
def head(exported, suppression):
    def export(steps):
        module = torch.nn.Module()
        module.forward = lambda x: steps(x, suppression)
        model = exported(module, torch.ones(60, 7), dynamic=False)
        if steps is not padded_again:
            model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "found"
        return model

    return export


@pytest.mark.slow
@pytest.mark.parametrize("steps", [best_class, every_class, padded_again])
def test_a_mask_in_front_of_nms_keeps_the_same_boxes(head, fixed, run, uniform, steps):
    model = head(steps)
    new = fixed(model, "nms")
    assert "NonZero" not in {node.op_type for node in new.graph.node}
    few, flat = uniform(60, 7) * 0.83, uniform(60, 7) * np.float32([0, 1, 0, 1, 1, 1, 1])
    for x in (uniform(60, 7), uniform(60, 7) + 0.8, few, flat):  # No flat box suppresses its own copy.
        (expected,), (actual, (count,)) = run(model, x=x), run(new, x=x)
        np.testing.assert_array_equal(actual if steps is padded_again else actual[:count], expected)
    assert run(new, x=uniform(60, 7) / 2)[1] == 0


@pytest.mark.parametrize("steps", [sorted_first, scaled_by_the_mean, twice])
def test_a_mask_whose_padding_would_show_is_reported(head, steps):
    left = [fault for fault in rewrite(head(steps))[1] if not fault.change]
    assert ["NonZero" in fault.cause for fault in left] == [True]


@pytest.mark.parametrize("steps", [every_class, padded_again])
@pytest.mark.slow
def test_tensorrt_takes_it(on_tensorrt, head, fixed, uniform, steps):
    on_tensorrt(fixed(head(steps), "nms"), {"x": uniform(60, 7)}, {"x": uniform(60, 7) / 2})
