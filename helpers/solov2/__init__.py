"""SOLOv2 instance segmentation: the model, its export, and a pipeline for video."""

from helpers.solov2.export.graph import export_solov2
from helpers.solov2.inference.instances import Instances, best_ious
from helpers.solov2.inference.segmenter import Segmenter, open_segmenter
from helpers.solov2.model.decoding import matrix_nms
from helpers.solov2.model.geometry import letterbox
from helpers.solov2.model.head import flatten_grids
from helpers.solov2.pipeline.overlay import draw_instances
from helpers.solov2.pipeline.videos import segment_video
from helpers.solov2.weights.files import load_weights

__all__ = [
    "Instances",
    "Segmenter",
    "best_ious",
    "draw_instances",
    "export_solov2",
    "flatten_grids",
    "letterbox",
    "load_weights",
    "matrix_nms",
    "open_segmenter",
    "segment_video",
]
