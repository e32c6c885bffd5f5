import functools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from helpers.graphs.passes.registry import rewrite
from helpers.graphs.precision.half import to_bf16, to_fp16
from helpers.sessions import create_session

HUGE = 2**63 - 1


def nms_model(
    most=20,
    iou=0.5,
    least=0.3,
    *,
    centres=0,
    opset=18,
    dims=("b", "c", "n"),
    then="kept = Identity(rows)",
    outputs="int64[found, 3] kept",
):
    constants = {"most": ("int64", most), "iou": ("float", iou), "least": ("float", least)}
    present = {name: entry for name, entry in constants.items() if entry[1] is not None}
    weights = ", ".join(f"{kind}[1] {name} = {{{value}}}" for name, (kind, value) in present.items())
    names = "".join(f", {name}" if name in present else ', ""' for name in constants)
    b, c, n = dims
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {opset}]>
        g (float[{b}, {n}, 4] boxes, float[{b}, {c}, {n}] scores) => ({outputs}) <{weights}> {{
            rows = NonMaxSuppression <center_point_box = {centres}> (boxes, scores{names})
            {then}
        }}""")


def assert_same_rows(expected, rows, count):
    assert count.tolist() == [len(expected)]
    np.testing.assert_array_equal(rows[: len(expected)], expected)
    assert (rows[len(expected) :] == -1).all()


@pytest.fixture(scope="module")
def sessions(fixed):
    @functools.cache
    def both(*arguments, **options):
        model = nms_model(*arguments, **options)
        return create_session(model), create_session(fixed(model, "nms"))

    return both


@st.composite
def detections(draw, boxes):
    """A coarse grid gives ties, flipped corners, empty boxes and overlaps of exactly the threshold."""
    batch, classes = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    boxes = draw(st.integers(0, 24)) if boxes == "n" else boxes
    coordinates = draw(st.sampled_from([st.integers(-1, 4), st.floats(-2, 8, width=32)]))
    scores = st.sampled_from([-np.inf, -1, 0, 0.25, 0.5, 1, np.inf]) | st.floats(0, 1, width=32)
    return {
        "boxes": draw(arrays("f", (batch, boxes, 4), elements=coordinates, fill=st.nothing())),
        "scores": draw(arrays("f", (batch, classes, boxes), elements=scores, fill=st.nothing())),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "options"),
    [
        ((3, 0.5, 0.25), {}),
        ((5, 0.25, 0.25), {"dims": ("b", "c", 16)}),  # With a fixed number of boxes, it needs no Loop.
        ((HUGE, 0.5, None), {"dims": ("b", "c", 9), "opset": 11}),
        ((HUGE, 0.25, None), {"opset": 11}),
        ((8, 0.2, 0.0), {"centres": 1, "opset": 13}),
        ((HUGE, None, None), {"centres": 1, "opset": 21}),
        ((5, None, 0.5), {"opset": 10}),
        ((40, 1.0, None), {}),
        ((None, None, None), {}),
    ],
)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_it_keeps_exactly_what_the_operator_keeps(sessions, limits, options, data):
    feed = data.draw(detections(options.get("dims", "n")[-1]))
    original, rewritten = sessions(*limits, **options)
    assert_same_rows(*original.run(None, feed), *rewritten.run(None, feed))


def test_a_long_chain_of_overlaps_is_followed_to_its_end(sessions):
    left = np.arange(301, dtype="f")
    feed = {"boxes": np.stack([left, 0 * left, left + 4, 0 * left + 1], 1)[None], "scores": -left[None, None]}
    rows, count = sessions(HUGE, 0.5, None)[1].run(None, feed)
    assert rows[: count[0], 2].tolist() == list(range(0, 301, 2))


def test_a_good_box_is_found_behind_thousands_of_duplicates(sessions, uniform):
    boxes, scores = np.tile(np.float32([0, 0, 1, 1]), (1, 8400, 1)), uniform(1, 1, 8400) + 1
    boxes[0, 77], scores[0, 0, 77] = [5, 5, 6, 6], 0.5
    rows, count = sessions(20, 0.5, 0.3)[1].run(None, {"boxes": boxes, "scores": scores})
    assert rows[: count[0], 2].tolist() == [scores.argmax(), 77]


@pytest.mark.parametrize("most", [5, 40])
@pytest.mark.parametrize("convert", [to_fp16, to_bf16])
def test_a_lower_precision_leaves_it_in_fp32(fixed, convert, most):
    """The area of a box of 256 by 256 pixels is already too large for FP16."""
    graph = ir.from_proto(convert(fixed(nms_model(most, dims=(1, 2, 50)), "nms"))).graph
    casts = {node.attributes.get_int("to") for node in graph.all_nodes() if node.op_type == "Cast"}
    assert casts.isdisjoint({ir.DataType.FLOAT16, ir.DataType.BFLOAT16})


def test_limits_may_come_with_the_data(graph, fixed, run, uniform):
    model = graph("""g (float[2, 30, 4] boxes, float[2, 2, 30] scores,
        int64[1] most, float[1] iou, float least)
        => (int64[found, 3] kept) { kept = NonMaxSuppression(boxes, scores, most, iou, least) }""")
    feed = {
        "boxes": uniform(2, 30, 4),
        "scores": uniform(2, 2, 30),
        "iou": np.float32([0.3]),
        "least": np.array(0.2, "f"),
    }
    for most in np.array([[-1], [0], [4], [9], [HUGE]]):
        assert_same_rows(*run(model, most=most, **feed), *run(fixed(model, "nms"), most=most, **feed))


YOLO_TAIL = """
    zero = Constant <value = int64 {0}> ()
    two = Constant <value = int64 {2}> ()
    pair = Constant <value = int64[2] {0, 2}> ()
    image = Gather <axis = 1> (rows, zero)
    where = Gather <axis = 1> (rows, pair)
    kept = GatherND(boxes, where)
    best = GatherND(scores, rows)
"""
YOLO_OUTPUTS = "float[found, 4] kept, float[found] best, int64[found] image"


def test_what_is_gathered_by_the_rows_is_padded_too(fixed, run, uniform):
    model = nms_model(dims=(2, 3, 50), then=YOLO_TAIL, outputs=YOLO_OUTPUTS)
    feed = {"boxes": uniform(2, 50, 4), "scores": uniform(2, 3, 50) - 0.5}
    new = fixed(model, "nms")
    *outputs, (count,) = run(new, **feed)
    assert 0 < count < 120 == new.graph.output[0].type.tensor_type.shape.dim[0].dim_value
    for expected, actual, blank in zip(run(model, **feed), outputs, (0, 0, -1), strict=True):
        np.testing.assert_array_equal(actual[:count], expected)
        assert (actual[count:] == blank).all()
    assert not rewrite(model)[1][0].caveat


def test_a_node_that_combines_the_rows_is_named():
    model = nms_model(
        then="best = GatherND(scores, rows) [average] y = ReduceMean(best)", outputs="float[1] y"
    )
    assert "'average'" in rewrite(model)[1][0].caveat


class Head(torch.nn.Module):
    def __init__(self, nms):
        super().__init__()
        self.nms = nms

    def forward(self, x):
        boxes, (scores, labels) = x[:, :4], x[:, 4:].max(1)
        keep = self.nms(boxes + 2 * labels[:, None], scores)[:100]
        return torch.cat([boxes[keep], scores[keep].view(-1, 1), labels[keep, None].float()], 1)


@pytest.mark.parametrize("boxes", [40, 600])
def test_a_head_exported_from_pytorch(exported, suppression, fixed, run, uniform, boxes):
    x = uniform(boxes, 7)
    model = exported(Head(suppression), torch.tensor(x), dynamic=False)
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "found"
    (expected,), (actual, (count,)) = run(model, x=x), run(fixed(model, "nms"), x=x)
    assert len(actual) == min(boxes, 100)
    np.testing.assert_array_equal(actual[:count], expected)
    assert not actual[count:].any()


def in_a_branch(graph, condition):
    return graph(f"""g (float[1, n, 4] boxes, float[1, 1, n] scores) => (int64[found, 3] kept) {{
        zero = Constant <value = int64 {{0}}> ()
        {condition}
        empty = Equal(number, zero)
        kept = If(empty) <
            then_branch = a () => (int64[0, 3] none) {{ none = Constant <value = int64[0, 3] {{}}> () }},
            else_branch = b () => (int64[?, 3] rows) <int64[1] most = {{9}}> {{
                rows = NonMaxSuppression(boxes, scores, most)
            }}>
    }}""")


def test_a_test_for_no_boxes_is_taken_out_of_the_way(graph, fixed, run, uniform):
    model, feed = (
        in_a_branch(graph, "number = Size(boxes)"),
        {"boxes": uniform(1, 30, 4), "scores": uniform(1, 1, 30)},
    )
    assert_same_rows(*run(model, **feed), *run(fixed(model, "nms"), **feed))


def test_a_branch_that_the_data_chooses_is_reported_and_left(graph):
    model = in_a_branch(graph, "top = ReduceMax <keepdims = 0> (scores) number = Cast <to = 7> (top)")
    (fault,) = rewrite(model)[1]
    assert not fault.change
    assert "If" in fault.advice


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        (nms_model(6, dims=(1, 2, 200)), [(1, 2, 200)] * 2),
        (nms_model(6, dims=("b", 3, 70)), [(1, 3, 70), (2, 3, 70)]),
        (nms_model(40, dims=(1, 2, 200)), [(1, 2, 200)] * 2),
        (nms_model(HUGE, least=None, centres=1, opset=11), [(1, 1, 9), (2, 3, 70)]),
        (
            nms_model(50, dims=("b", 3, 8400), then=YOLO_TAIL, outputs=YOLO_OUTPUTS),
            [(1, 3, 8400), (2, 3, 8400)],
        ),
    ],
    ids=["few", "few-dynamic", "loop", "loop-dynamic", "yolo"],
)
@pytest.mark.slow
def test_tensorrt_takes_it(request, on_tensorrt, fixed, uniform, model, sizes):
    # Whole numbers give tied scores, and overlaps that no rounding can change.
    samples = [
        {"boxes": np.floor(uniform(b, n, 4) * 32), "scores": np.floor(uniform(b, c, n) * 16) / 16}
        for b, c, n in sizes
    ]
    on_tensorrt(fixed(model, "nms"), *samples, replays=request.node.callspec.id.endswith("few"))


def test_only_a_high_limit_needs_a_loop(fixed):
    models = [fixed(nms_model(most, dims=(1, 1, 50)), "nms") for most in (32, 33)]
    assert [any(node.op_type == "Loop" for node in m.graph.node) for m in models] == [False, True]
    assert "Loop" in rewrite(nms_model(33))[1][0].caveat
