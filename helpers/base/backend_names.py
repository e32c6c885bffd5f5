"""The backends that run an ONNX model, the fastest first."""

ONNX_BACKENDS = ("tensorrt", "ort-tensorrt", "ort-cuda", "ort-cpu")
