"""TensorRT: building plans and running engines."""

from typing import TYPE_CHECKING

from helpers.base.imports import on_first_use
from helpers.engines.library import (
    create_network,
    import_tensorrt,
    target_this_gpu,
    tensorrt_installed,
    tensorrt_name,
)
from helpers.engines.messages import shared_logger, transcript
from helpers.engines.running import EngineRunner
from helpers.engines.shape_ranges import ShapeRange

if TYPE_CHECKING:  # These import ONNX, which running a plan has no use for.
    from helpers.engines.building import build_plan, cached_plan
    from helpers.engines.inspection import report_model, report_network
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "build_plan": "building",
            "cached_plan": "building",
            "report_model": "inspection",
            "report_network": "inspection",
        },
    )

__all__ = [
    "EngineRunner",
    "ShapeRange",
    "build_plan",
    "cached_plan",
    "create_network",
    "import_tensorrt",
    "report_model",
    "report_network",
    "shared_logger",
    "target_this_gpu",
    "tensorrt_installed",
    "tensorrt_name",
    "transcript",
]
