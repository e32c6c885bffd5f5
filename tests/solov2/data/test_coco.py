import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from helpers.errors import InputError
from helpers.solov2 import Instances
from helpers.solov2.data.coco import read_coco
from helpers.solov2.data.coco_masks import as_rle
from helpers.solov2.inference.evaluation import assess
from helpers.solov2.inference.instances import encode_mask
from helpers.solov2.training.data import load_training_set


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document), encoding="utf-8-sig")


def test_polygons_and_both_kinds_of_rle_read_alike(squares):
    clean = read_coco(squares, squares.parent)
    assert clean.classes == ("red", "blue")
    mask = np.zeros((64, 64), bool)
    mask[:, 1] = True

    def change(document):
        document["annotations"][0]["segmentation"] = [[1, 0, 2, 0, 2, 64, 1, 64]]
        document["annotations"][1].update(
            segmentation={"size": [64, 64], "counts": [64, 64, 62 * 64]}, iscrowd=1
        )
        document["annotations"][2]["segmentation"] = encode_mask(mask)

    edit(squares, change)
    first, second, *_ = read_coco(squares, squares.parent).examples
    data = load_training_set([first, second], clean.classes, 64, torch.device("cpu"))
    assert first.annotations[0].rle == first.annotations[1].rle
    assert [annotation.is_crowd for annotation in first.annotations] == [False, True]
    assert all(torch.equal(owners == 1, torch.tensor(mask)) for owners in data.owners)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document["annotations"][0].pop("segmentation"), "lacks 'segmentation'"),
        (lambda document: document["annotations"].clear(), "no annotated image"),
        (lambda document: document["images"][0].update(file_name="gone.png"), "gone.png does not exist"),
        (lambda document: document["images"][0].update(id=11), "two images have the same id"),
        (lambda document: document["images"][0].update(width=10**9), "0.png is given as 1000000000x64"),
        (lambda document: document["annotations"][0].update(image_id=99), "image_id 99, which is not"),
        (lambda document: document["annotations"][0].update(category_id=5), "category_id 5, which is not"),
    ],
)
def test_unusable_annotations_are_refused(squares, change, message):
    edit(squares, change)
    with pytest.raises(InputError, match=message):
        read_coco(squares, squares.parent)


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ({"size": [64, 64], "counts": [10, 5]}, "runs do not cover"),
        ({"size": [64, 64], "counts": [10, 5000]}, "runs do not cover"),
        ({"size": [64, 64], "counts": [-1, 4097]}, "runs do not cover"),
        ({"size": [64, 64], "counts": ":5"}, "runs do not cover"),
        ({"size": [32, 64], "counts": [2048]}, "but its image is"),
        ([[0, 0, 1e9, 0, 5, 5]], "far outside"),
        ([[0, 0, float("nan"), 0, 5, 5]], "far outside"),
        ([], "no polygon"),
    ],
)
def test_a_wrong_mask_is_refused_with_its_image(squares, segmentation, message):
    edit(squares, lambda document: document["annotations"][2].update(segmentation=segmentation))
    with pytest.raises(InputError, match=rf"squares\.json .* in 1\.png, .*{message}"):
        read_coco(squares, squares.parent)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(arrays(bool, st.tuples(st.integers(1, 200), st.integers(1, 200))))
def test_compressed_runs_come_through_unchanged(mask):
    assert np.array_equal(coco_mask.decode(as_rle(encode_mask(mask), *mask.shape)), mask)


def test_a_path_written_on_windows(squares):
    (moved := squares.parent / "batch 1" / "0.png").parent.mkdir()
    (squares.parent / "0.png").rename(moved)
    edit(squares, lambda document: document["images"][0].update(file_name="batch 1\\0.png"))
    assert read_coco(squares, squares.parent).examples[0].path == moved


def test_an_image_with_no_objects_is_background_and_counts_against_a_false_find(squares):
    def red_square(pixels):
        masks = torch.tensor(pixels[None, ..., 0] == 255)
        return Instances(["red"], [0.9], masks, np.zeros((1, 4)))

    def keep_red_after_the_first_image(document):
        document["annotations"] = document["annotations"][2::2]

    edit(squares, keep_red_after_the_first_image)
    dataset = read_coco(squares, squares.parent)
    assert [len(example.annotations) for example in dataset.examples] == [0, 1, 1, 1]
    data = load_training_set(dataset.examples, dataset.classes, 64, torch.device("cpu"))
    assert [bool(owners.any()) for owners in data.owners] == [False, True, True, True]
    assert assess(red_square, dataset).scores["AP"] == pytest.approx(3 / 4)


def test_numbers_in_quotes_give_the_same_data_set(squares):
    edit(squares, lambda document: document["annotations"][0].update(iscrowd=0))
    clean = read_coco(squares, squares.parent)
    squares.write_text(json.dumps(json.loads(squares.read_bytes(), parse_int=str)))
    assert read_coco(squares, squares.parent) == clean


def test_deep_nesting_gets_one_line(trtlab, squares):
    squares.write_text("[" * 100_000 + "]" * 100_000)
    status, _, error = trtlab("evaluate", squares, squares.parent)
    assert (status, error.count("\n"), "nested" in error) == (2, 1, True)
