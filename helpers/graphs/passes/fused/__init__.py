"""ONNX Runtime's fused operators, decomposed into those of ONNX."""
