import numpy as np
import pytest
from pycocotools import mask as coco_mask

pytest.importorskip("transformers", reason="needs pip install transformers")
from tools import label_boxes


@pytest.mark.parametrize(
    ("count", "last_width", "is_crowd"),
    [(14, 5, True), (13, 50, True), (12, 50, True), (13, 5, False), (11, 50, False), (1, 50, False)],
)
def test_the_last_box_of_a_full_picture_is_its_crowd(count, last_width, is_crowd):
    annotations = [{"bbox": [0, 0, width, 9], "iscrowd": 0} for width in [10] * (count - 1) + [last_width]]
    label_boxes.mark_crowds(annotations)
    assert [annotation["iscrowd"] for annotation in annotations] == [0] * (count - 1) + [is_crowd]


def test_a_crowd_gets_its_whole_box_and_takes_nobodys_mask(monkeypatch):
    def top_left_pixels(sam, image, boxes):
        masks = np.zeros((len(boxes), *image.shape[:2]), bool)
        for mask, (x, y, _, _) in zip(masks, boxes, strict=True):
            mask[y, x] = True
        return masks

    monkeypatch.setattr(label_boxes, "masks_in_boxes", top_left_pixels)
    annotations = [{"bbox": [1, 2, 3, 3]}, {"bbox": [4, 1, 12, 6], "iscrowd": 1}, {"bbox": [7, 3, 2, 2]}]
    label_boxes.label(None, np.zeros((10, 20, 3), np.uint8), annotations)
    boxes = [coco_mask.toBbox(annotation["segmentation"]).tolist() for annotation in annotations]
    assert boxes == [[1, 2, 1, 1], [4, 1, 12, 6], [7, 3, 1, 1]]
    assert [annotation["area"] for annotation in annotations] == [1, 72, 1]
