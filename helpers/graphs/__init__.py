"""ONNX graphs: reading, exporting, tracing shapes, changing precision and rewriting."""

from helpers.graphs.export import export_onnx
from helpers.graphs.precision.conversion import with_precision
from helpers.graphs.precision.half import to_fp16
from helpers.graphs.precision.quantization import to_int8

__all__ = ["export_onnx", "to_fp16", "to_int8", "with_precision"]
