"""SOLOv2 instance segmentation: the model, its export, and a pipeline for video."""

from typing import TYPE_CHECKING

from helpers.base.imports import on_first_use

if TYPE_CHECKING:
    from helpers.solov2.export.graph import export_solov2
    from helpers.solov2.inference.instances import Instances, best_ious
    from helpers.solov2.inference.segmenter import Segmenter, open_segmenter
    from helpers.solov2.model.decoding import matrix_nms
    from helpers.solov2.model.geometry import letterbox
    from helpers.solov2.model.head import flatten_grids
    from helpers.solov2.pipeline.overlay import draw_instances
    from helpers.solov2.pipeline.videos import segment_video
    from helpers.solov2.weights.files import load_weights
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "export_solov2": "export.graph",
            "Instances": "inference.instances",
            "best_ious": "inference.instances",
            "Segmenter": "inference.segmenter",
            "open_segmenter": "inference.segmenter",
            "matrix_nms": "model.decoding",
            "letterbox": "model.geometry",
            "flatten_grids": "model.head",
            "draw_instances": "pipeline.overlay",
            "segment_video": "pipeline.videos",
            "load_weights": "weights.files",
        },
    )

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
