"""Finding out what is wrong: with this machine (`examine`), or in an error log (`explain`).

Importing this package loads none of PyTorch, ONNX Runtime and TensorRT: they may be what is broken.
"""

from helpers.doctor.examination import examine

__all__ = ["examine"]
