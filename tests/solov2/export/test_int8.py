import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from helpers.assets import PERSON_RANGES
from helpers.sessions import SessionRunner
from helpers.sessions.session import session_settings
from helpers.solov2 import letterbox, load_weights
from helpers.solov2.export import int8
from helpers.solov2.export.graph import export_plain
from helpers.solov2.export.live_candidates import skip_dropped_candidates
from helpers.solov2.model.network import SOLOv2


@pytest.fixture(scope="module")
def shipped():
    return load_weights()


@pytest.fixture(scope="module")
def people(frames):
    return letterbox(torch.tensor(frames[0][150:342, 200:488]), (128, 192))


def test_the_shipped_ranges_belong_to_the_shipped_weights(shipped):
    stored = json.loads(PERSON_RANGES.read_bytes())
    assert stored["weights"] == int8.checksum(shipped), "run tools/calibrate_person_model.py"


@pytest.mark.parametrize("size", [(704, 704), (416, 704), (352, 192), (64, 64)])
def test_the_shipped_ranges_serve_every_shape_with_no_calibration(shipped, monkeypatch, size):
    monkeypatch.setattr(int8, "calibrate", None)
    graph = int8.export_int8(shipped, size, 1)
    operators = [node.op_type for node in graph.graph.node]
    assert operators.count("QLinearConv") > 5 * operators.count("Conv")


def test_the_weights_cannot_saturate_so_the_slower_kernels_are_not_asked_for(shipped):
    graph = int8.export_int8(shipped, 64, 1)
    signed = (weight for weight in graph.graph.initializer if weight.data_type == onnx.TensorProto.INT8)
    assert max(np.abs(onnx.numpy_helper.to_array(weight)).max() for weight in signed) == 63
    assert session_settings(graph) == {}


@pytest.mark.parametrize("norm", ["batch", "group"])
def test_other_weights_are_calibrated_for_themselves(small_weights, people, norm):
    torch.manual_seed(0)
    model = SOLOv2(replace(load_weights(small_weights).config, norm=norm)).eval()
    found = []
    for export in (export_plain, int8.export_int8):
        graph = export(model, (128, 192), 2)
        features = next(node for node in graph.graph.node if node.op_type == "MatMul").input[1]
        graph.graph.output.add(name=features)
        found.append(SessionRunner(graph)({"image": people.repeat(2, 1, 1, 1)})[features])
    assert 0 < (found[1] - found[0]).norm() < 0.1 * found[0].norm()


def test_skipping_the_dropped_candidates_changes_no_instance(shipped, people):
    graph = export_plain(shipped, (128, 192), 2)
    whole = SessionRunner(graph)
    skip_dropped_candidates(graph.graph)
    logits = next(node for node in graph.graph.node if node.op_type == "MatMul").output[0]
    graph.graph.output.add(name=logits)
    skipping = SessionRunner(graph)
    nobody = torch.full_like(people, 120)
    for second, anyone in ((people, True), (nobody, False)):
        images = {"image": torch.stack([nobody, second])}
        expected, found = whole(images), skipping(images)
        kept = expected["scores"] > 0
        assert kept.any() == anyone and found[logits].shape[1] < 100
        torch.testing.assert_close(found["scores"], expected["scores"])
        for name in ("labels", "masks"):
            torch.testing.assert_close(found[name][kept], expected[name][kept])
