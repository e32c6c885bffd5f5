"""Boxes, masks and lists, where near ties and order are allowed for."""

from functools import partial

import numpy as np
import pytest


def dense_head(side, objectness):
    """As a trained YOLO's, in [1, anchors, channels]. Its first 10 anchors hold objects."""
    random = np.random.default_rng(0)
    boxes = np.hstack([random.uniform(0, side, (2000, 2)), random.uniform(0.05, 0.3, (2000, 2)) * side])
    scores = random.uniform(0, 0.4 if objectness else 1e-3, (2000, 8))
    scores[range(10), random.integers(8, size=10)] = 0.9
    presence = np.where(np.arange(2000) < 10, 0.9, random.uniform(0, 1e-3, 2000))[:, None]
    return np.hstack([boxes, *[presence] * objectness, scores]).astype("f")[None]


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
@pytest.mark.parametrize("side", [640, 1])
@pytest.mark.parametrize("objectness", [False, True])
def test_a_dense_head_is_judged_by_the_boxes_that_it_finds(answers, order, side, objectness):
    def judged(actual):
        return answers({"y": head.transpose(order)}, {"y": actual.transpose(order)}, precision="bf16")

    head = dense_head(side, objectness)
    noisy, lost, moved, relabelled = (head.copy() for _ in range(4))
    noisy[0, 10:, 4:] *= 0.5
    lost[0, :5, 4 : 5 if objectness else None] = 0
    moved[0, :5, 0] += 0.1 * side
    relabelled[0, :5, -8:] = np.roll(head[0, :5, -8:], 1, 1)
    assert judged(noisy).measures == {"matched boxes": 1}
    for wrong in (lost, moved, relabelled):
        assert judged(wrong).measures == {"matched boxes": 0.5}
        assert not judged(wrong).passed


def test_queries_are_judged_by_those_that_are_not_background(answers, normal):
    logits, boxes = normal(1, 100, 6), np.abs(normal(1, 100, 4, scale=0.3)) + np.float32(0.1)
    logits[0, 4:, -1] = logits[0, :4, 0] = 10
    expected, idle, missed = {"logits": logits, "pred_boxes": boxes}, boxes.copy(), logits.copy()
    idle[0, 4:] *= 2
    missed[0, 0, -1] = 20
    assert answers(expected, expected | {"pred_boxes": idle}).passed
    assert answers(expected, expected | {"logits": missed}).measures == {"matched boxes": 0.75}


def kept_rows(scores):
    """[1, 20, 6]: corners, score and class, padded with zeros."""
    rows = np.zeros((1, 20, 6), "f")
    for n, score in enumerate(scores):
        rows[0, n] = 50.5 * n, 10.5, 50.5 * n + 40, 90.5, score, n % 3
    return rows


def in_one(rows):
    return {"y": rows}


def apart(rows):
    return {"boxes": rows[..., :4], "scores": rows[..., 4], "labels": rows[..., 5].astype(int)}


def with_masks(rows):
    columns = np.arange(512, dtype="f")
    masks = (rows[..., :1] <= columns) & (columns < rows[..., 2:3])
    return {"masks": masks[:, :, None].repeat(2, 2), "scores": rows[..., 4]}


def measure(layout):
    return "matched masks" if layout is with_masks else "matched boxes"


@pytest.mark.parametrize("layout", [in_one, apart, with_masks])
class TestKeptDetections:
    def test_nearly_tied_ones_come_in_any_order(self, answers, layout):
        rows = kept_rows(np.linspace(0.801, 0.8, 9))
        shuffled = rows[:, [3, 8, 0, 5, 1, 7, 2, 6, 4, *range(9, 20)]]
        shuffled[..., 4] = rows[..., 4]
        assert answers(layout(rows), layout(shuffled), picked=True).measures == {measure(layout): 1}

    def test_one_that_is_lost_fails(self, answers, layout):
        result = answers(
            layout(kept_rows([0.9, 0.8, 0.7, 0.6])), layout(kept_rows([0.9, 0.8, 0.7])), picked=True
        )
        assert (result.passed, result.measures) == (False, {measure(layout): 0.75})

    def test_one_that_is_made_up_fails(self, answers, layout):
        assert not answers(layout(kept_rows([0.9])), layout(kept_rows([0.9, 0.8])), picked=True).passed

    def test_a_faint_one_may_go(self, answers, layout):
        assert answers(layout(kept_rows([0.9, 0.05])), layout(kept_rows([0.9])), picked=True).passed

    def test_moved_ones_and_zeroed_scores_fail(self, answers, layout):
        rows = kept_rows([0.9, 0.8, 0.7])
        moved = rows + np.float32([25, 0, 25, 0, 0, 0]) * (rows[..., 4:5] > 0)
        for wrong in (moved, rows * np.float32([1, 1, 1, 1, 0, 1])):
            assert not answers(layout(rows), layout(wrong), picked=True).passed


@pytest.mark.parametrize("layout", [in_one, apart, with_masks])
def test_an_image_whose_rows_all_score_0_leaves_the_others_judged_as_detections(answers, layout):
    def batch(*scores):
        return layout(np.concatenate([kept_rows(scores), kept_rows([0] * 20)]))

    judged = partial(answers, batch(0.9, 0.8, 0.7, 0.6), picked=True)
    assert judged(batch(0.93, 0.83, 0.73, 0.63)).measures == {measure(layout): 1}
    assert judged(batch(0.9, 0.8, 0.7)).measures == {measure(layout): 0.75}


@pytest.mark.parametrize(
    ("best", "left", "is_real", "passes"),
    [(0.4, 8, False, True), (0.4, 5, False, False), (0.4, 8, True, False), (0.95, 8, False, False)],
)
def test_a_few_faint_detections_in_noise_may_go(write, judge_of, best, left, is_real, passes):
    rows = kept_rows(np.linspace(best, 0.7 * best, 10))
    model = write(
        """(float[1] x) => (float[1,20,6] y) {
        order, all = Unique(x)  picked = Gather(rows, all)  hint = Mul(x, little)  wave = Sin(hint)
        gain = Add(wave, one)  y = Mul(picked, gain) }""",
        rows=rows,
        little=np.float32([1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 0]),
        one=np.float32(1),
    )
    judge = judge_of(model, "fp16", inputs={"x": np.ones(1, "f")} if is_real else None)
    kept = np.isin(np.arange(20), [*range(left - 1), 9])[:, None]
    verdict = judge.good_enough([{"y": each["y"] * kept} for each in judge.reference.outputs])
    assert [(each.measure, each.passed) for each in verdict.accuracy] == [("matched boxes", passes)]


def test_boxes_whose_scores_are_all_saturated_come_in_any_order(answers):
    rows = kept_rows([1.0] * 12)[:, [3, 8, 0, 5, 1, 7, 2, 6, 4, *range(9, 20)]]
    judged = partial(answers, in_one(rows), picked=True)
    assert judged(in_one(rows[:, ::-1])).measures == {"matched boxes": 1}
    assert judged(in_one(rows[:, ::-1]), tolerance=0.005).passed
    assert not judged(in_one(rows * np.float32([1, 1, 1, 1, 0, 1]))).passed


def test_a_box_of_another_class_is_no_match(answers):
    rows = kept_rows([0.9, 0.8, 0.7, 0.6])
    other = rows.copy()
    other[0, 0, 5] = 2
    assert answers(apart(rows), apart(other), picked=True).measures == {"matched boxes": 0.75}


@pytest.fixture
def top_k(write, judge_of, normal):
    def judge(batch, k, outputs="vi", precision="fp16", head="Sigmoid"):
        declared = {"v": f"float[{batch},{k}] v", "i": f"int64[{batch},{k}] i"}
        text = f"""(float[{batch},64] x) => ({", ".join(map(declared.get, outputs))}) {{
            a = MatMul(x, w)  p = {head}(a)  v, i = TopK(p, k) }}"""
        return judge_of(write(text, w=normal(64, 4000, scale=0.1), k=np.array([k])), precision)

    return judge


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("batch", "k"), [(1, 300), (16, 5)])
def test_near_ties_in_a_top_k_are_good_enough(top_k, batch, k, precision):
    assert top_k(batch, k, precision=precision).forecast().passed


@pytest.mark.parametrize("outputs", ["vi", "i"])
@pytest.mark.parametrize("k", [5, 100])
@pytest.mark.parametrize("fault", [lambda x: x[:, ::-1], lambda x: x + (x.dtype.kind == "i")])
def test_a_top_k_that_is_reversed_or_has_other_indices_fails(top_k, outputs, k, fault):
    judge = top_k(1, k, outputs, head="Exp")
    wrong = [{name: fault(x) for name, x in each.items()} for each in judge.reference.outputs]
    assert judge.judge(judge.reference.outputs).passed
    assert not judge.judge(wrong).passed


def test_tokens_that_a_router_has_handled_must_stay_in_their_places(write, judge_of, normal):
    text = """(float[1,32,16] x) => (float[1,32,16] y) {
        a = MatMul(x, w)  gate, expert = TopK(a, one)  y = Mul(a, gate) }"""
    judge = judge_of(write(text, w=normal(16, 16), one=np.array([1])))
    assert judge.judge(judge.reference.outputs).passed
    assert not judge.judge([{"y": each["y"][:, ::-1]} for each in judge.reference.outputs]).passed


def test_rows_of_zeros_are_no_padding_where_the_length_follows_the_data(write, judge_of):
    text = """(float[64,8] x, float[64] s) => (float[k,8] y) {
        keep = Greater(s, half)  y = Compress<axis=0>(x, keep) }"""
    judge = judge_of(write(text, half=np.float32(0.5)))
    assert judge.judge(judge.reference.outputs).passed
    assert not judge.judge(
        [{"y": np.pad(each["y"], [(0, 14), (0, 0)])} for each in judge.reference.outputs]
    ).passed
