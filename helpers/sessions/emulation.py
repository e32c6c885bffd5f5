"""Running a model on the CPU with a GPU's rounding."""

import onnx
import onnxruntime as ort
import torch

from helpers.graphs.precision.emulation import DITHER, SHRINK, WIDE_SUMS, emulated
from helpers.runner import Tensors
from helpers.sessions.session import CPU, SessionRunner, load_session, ort_errors

TRUNCATING = -1
"""The draw in which every product cuts its operands off to TF32, as some kernels do, and does not round."""
ROUNDING_ONCE = -2
"""The draw in which an FP16 product's sum is exact until its end, as it nearly is beside a large bias."""
# A dithered TF32 operand is rounded twice, so on a finer grid. No dither is a fraction with few bits.
_FIRST_DITHER, _DITHER_STEP = 0.8, 0.0123


class EmulatedRunner(SessionRunner):
    """ORT on the CPU, rounding to TF32, FP16 or BF16 wherever the graph's types make a GPU do so.

    `draw` 0 rounds to nearest. Each draw from 1 to 20 is another outcome of rounding by as much.
    """

    def __init__(self, model: onnx.ModelProto, draw: int = 0) -> None:
        self.draw = draw
        options = ort.SessionOptions()
        # The optimizer would take a pair of casts for no work at all.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        with ort_errors("load"):
            self._adopt(load_session(emulated(model), [CPU], options), model, "emulation", "cpu")

    def __call__(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        dither = _FIRST_DITHER - self.draw * _DITHER_STEP if self.draw > 0 else 1.0
        settings = {DITHER: dither, SHRINK: self.draw == TRUNCATING, WIDE_SUMS: self.draw == ROUNDING_ONCE}
        return super().__call__({**inputs, **{name: torch.tensor(float(x)) for name, x in settings.items()}})
