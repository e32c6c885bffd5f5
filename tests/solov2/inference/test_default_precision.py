import shutil
from types import SimpleNamespace

import pytest

from helpers.assets import PERSON_WEIGHTS
from helpers.solov2 import open_segmenter
from helpers.solov2.weights.files import is_shipped
from helpers.video.images import write_image


def test_only_the_shipped_file_counts_as_shipped(tmp_path):
    other = shutil.copy(__file__, tmp_path / PERSON_WEIGHTS.name)
    assert is_shipped(None) and is_shipped(str(PERSON_WEIGHTS))
    assert not is_shipped(other) and not is_shipped("coco-light-r18")


def test_int8_is_chosen_only_on_request_and_for_the_shipped_weights(coarse_weights):
    assert open_segmenter(backend="ort-cpu", precision="auto").runs_on == "ort-cpu in INT8"
    assert open_segmenter(backend="ort-cpu").runs_on == "ort-cpu in FP32"
    assert open_segmenter(backend="ort-cpu", precision="auto", weights=coarse_weights).precision == "fp32"
    assert open_segmenter(backend="torch", precision="auto").precision == "fp32"


@pytest.mark.parametrize(("flags", "precision"), [((), "INT8"), (("--precision", "fp32"), "FP32")])
def test_the_command_says_which_precision_runs(trtlab, frames, tmp_path, monkeypatch, flags, precision):
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "in.png", frames[0])
    summary = SimpleNamespace(losses=[], instances=0, frames=1, frames_per_second=1, interrupted=False)
    monkeypatch.setattr("helpers.solov2.segmenting.segment_images", lambda *_, **__: summary)
    status, printed, _ = trtlab("segment", "in.png", "--backend", "ort-cpu", *flags)
    assert status == 0 and f"Segmenting in.png on ort-cpu in {precision}\n" in printed
