"""What the command line offers. It loads no library, so that flags are read before PyTorch is imported."""

from helpers.base.backend_names import ONNX_BACKENDS

BACKENDS = ("auto", *ONNX_BACKENDS, "torch")
DECODERS = ("pyav", "nvdec")
DEFAULT_SIZE = 704
GPU_BATCH = 8
"""For a video, unless another is asked for."""
