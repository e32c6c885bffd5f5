import numpy as np
import onnx
import pytest

from benchmarks import split

DETECTOR = """g (float[3, 8, 4] image) => (float[k, 4] boxes, float[k] scores, int64[k] labels) {
    form = Constant<value_ints = [24, 4]>()  rows = Reshape(image, form)
    w = Constant<value = float[4, 4] {9, 0, 9, 0, 0, 9, 0, 9, 0, 0, 9, 0, 0, 0, 0, 9}>()
    all = MatMul(rows, w)  first = Constant<value_int = 0>()  score = Gather<axis = 1>(rows, first)
    bar = Constant<value_float = 0.5>()  kept = Greater(score, bar)
    boxes = Compress<axis = 0>(all, kept)  scores = Compress(score, kept)
    labels = ArgMax<axis = 1, keepdims = 0>(boxes) }"""


@pytest.mark.slow
def test_a_model_is_split_and_timed_beside_the_whole(graph, tmp_path, capsys):
    onnx.save(graph(DETECTOR), tmp_path / "ssdlite.onnx")
    np.savez(tmp_path / "ssdlite.npz", image=np.random.default_rng(0).random((3, 8, 4), np.float32))
    assert split.main([str(tmp_path), "ssdlite", "--backend", "ort-cpu"]) == 0
    _, _, whole, parts, _, mean = capsys.readouterr().out.splitlines()
    assert whole.startswith("| ssdlite | ort-cpu |") and "| 1.00, 1.00 |" in whole
    assert "same boxes on 4 of 4" in parts and parts.count("ort-cpu") == 3
    assert mean.startswith("Geometric mean of 1 split models")


def test_a_backend_that_is_out_of_time_gets_a_row_that_says_so(tmp_path, monkeypatch, unforked_workers):
    monkeypatch.setattr(split, "references", lambda _: [])
    results = split.run([split.Job(tmp_path / "piper.onnx", None, "ort-cpu")], time_limit=0.3)
    assert list(split.report(results, "ort-cpu"))[2:] == ["| piper | ort-cpu | Failed: it took over 0 s |"]
