import numpy as np
import onnx
import pytest

DEFAULTS = {
    "score_threshold": 0.5,
    "iou_threshold": 0.25,
    "max_output_boxes": 40,
    "background_class": -1,
    "score_activation": 0,
    "class_agnostic": 0,
    "box_coding": 0,
}


def plugin_model(feed, settings, domain="TRT"):
    def spec(name, array):
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(
            name, kind, array.shape if name == "anchors" else ["b", *array.shape[1:]]
        )

    names = ["count", "kept", "best", "classes"]
    node = onnx.helper.make_node(
        "EfficientNMS_TRT", feed, names, domain=domain, plugin_version="1", **settings
    )
    inputs, outputs = (
        [spec(*item) for item in feed.items()],
        map(onnx.helper.make_empty_tensor_value_info, names),
    )
    opsets = [onnx.helper.make_opsetid(*entry) for entry in {domain: 1, "": 12}.items()]
    return onnx.helper.make_model(
        onnx.helper.make_graph([node], "g", inputs, outputs), opset_imports=opsets, ir_version=8
    )


def ordered(box):
    return np.concatenate([np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])])


def overlap(one, other):
    one, other = ordered(one), ordered(other)
    shared = np.prod(np.clip(np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2]), 0, None))
    return shared and shared / (np.prod(one[2:] - one[:2]) + np.prod(other[2:] - other[:2]) - shared)


def decoded(box, anchor, centres):
    if not centres:
        return box if anchor is None else ordered(box) + ordered(anchor)
    if anchor is not None:
        box = np.concatenate([box[:2] * anchor[2:] + anchor[:2], np.exp(box[2:]) * anchor[2:]])
    return np.concatenate([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2])


def as_documented(boxes, scores, anchors, settings):
    """One image's (box, score, class) triples, by the rules in the plugin's documentation and source."""
    scores, kept = 1 / (1 + np.exp(-scores)) if settings["score_activation"] else scores, []
    for (index, label), score in sorted(np.ndenumerate(scores), key=lambda item: -item[1]):
        raw = boxes[index] if boxes.ndim == 2 else boxes[index, label]
        box = decoded(raw.astype("f"), None if anchors is None else anchors[index], settings["box_coding"])
        rivals = [other for other, _, kind in kept if kind == label or settings["class_agnostic"]]
        wanted = score >= settings["score_threshold"] and label != settings["background_class"]
        if wanted and all(overlap(box, other) < settings["iou_threshold"] for other in rivals):
            kept.append((box, score, label))
    return kept[: settings["max_output_boxes"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "form"),
    [
        ({}, ""),
        ({"max_output_boxes": 3, "background_class": 1}, "halves"),
        ({"class_agnostic": 1, "box_coding": 1}, ""),
        ({"score_activation": 1, "score_threshold": 0.6}, "a box for each class"),
        ({"max_output_boxes": 500, "score_threshold": 0.0, "score_activation": 1}, "anchors"),
        ({"box_coding": 1}, "anchors"),
        ({"score_threshold": 2.0}, ""),
    ],
)
def test_each_setting_is_honoured(fixed, run, uniform, changes, form):
    settings, dtype = DEFAULTS | changes, "float16" if form == "halves" else "float32"
    boxes = np.floor(uniform(2, 25, 3, 4) * 5) if "class" in form else np.floor(uniform(2, 25, 4) * 5)
    feed = {"boxes": boxes.astype(dtype), "scores": (np.floor(uniform(2, 25, 3) * 8) / 8).astype(dtype)}
    feed |= {"anchors": uniform(1, 25, 4)} if form == "anchors" else {}
    counts, *outputs = run(fixed(plugin_model(feed, settings), "efficient-nms"), **feed)
    assert [output.dtype for output in (counts, *outputs)] == ["int32", dtype, dtype, "int32"]
    for image, (count,) in enumerate(counts):
        anchors = feed["anchors"][0] if "anchors" in feed else None
        expected = as_documented(boxes[image], feed["scores"][image], anchors, settings)
        assert count == len(expected)
        for output, column in zip(outputs, zip(*expected, strict=True), strict=False):
            np.testing.assert_allclose(output[image, :count], column, atol=1e-4)
        assert not any(output[image, count:].any() for output in outputs)


def test_settings_may_be_lists_of_one_and_the_domain_may_be_missing(fixed, run, uniform):
    feed = {"boxes": uniform(1, 25, 4), "scores": uniform(1, 25, 3)}
    listed = plugin_model(feed, {name: [value] for name, value in DEFAULTS.items()}, domain="")
    outputs = [run(fixed(model, "efficient-nms"), **feed) for model in (listed, plugin_model(feed, DEFAULTS))]
    np.testing.assert_equal(*outputs)


@pytest.mark.parametrize("most", [5, 40])
@pytest.mark.slow
def test_tensorrt_takes_it(on_tensorrt, fixed, uniform, most):
    samples = [{"boxes": np.floor(uniform(b, 8400, 4) * 32), "scores": uniform(b, 8400, 3)} for b in (1, 2)]
    model = plugin_model(samples[0], DEFAULTS | {"max_output_boxes": most})
    on_tensorrt(fixed(model, "efficient-nms"), *samples)
