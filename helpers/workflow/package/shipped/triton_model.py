"""The packaged model, for Triton's Python backend."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from helpers.workflow.package.shipped.runner import LabError, Model

Arrays = dict[str, np.ndarray]


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        sys.unraisablehook = _report_unless_about_a_capsule
        config = json.loads(args["model_config"])
        backend, self._is_batched = (
            config["parameters"]["backend"]["string_value"],
            config["max_batch_size"] > 0,
        )
        gpu = int(args["model_instance_device_id"]) if args["model_instance_kind"] == "GPU" else 0
        self._model = Model(backend, Path(__file__).parent, gpu=gpu)
        triton.Logger.log_info(f"{args['model_name']} runs on {backend}")

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        feeds = list(map(self._inputs, requests))
        if self._is_batched and len(feeds) > 1:
            try:
                return list(map(self._response, self._run_together(feeds)))
            except (LabError, ValueError):
                pass  # One bad request must not fail the others, so each now runs alone.
        return list(map(self._run_alone, feeds))

    def _run_together(self, feeds: Sequence[Arrays]) -> list[Arrays]:
        outputs = self._model({name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})
        ends = np.cumsum([len(next(iter(feed.values()))) for feed in feeds])[:-1]
        shares = zip(*(np.split(array, ends) for array in outputs.values()), strict=True)
        return [dict(zip(outputs, share, strict=True)) for share in shares]

    def _run_alone(self, feed: Arrays) -> Any:
        try:
            return self._response(self._model(feed))
        except LabError as error:
            return triton.InferenceResponse([], error=triton.TritonError(str(error)))

    def _inputs(self, request: Any) -> Arrays:
        """Through DLPack, since the backend's own `as_numpy` may have been built for NumPy 1."""
        feed = {}
        for spec in self._model.manifest["inputs"]:
            tensor = triton.get_input_tensor_by_name(request, spec["name"])
            is_empty = 0 in tensor.shape()
            array = np.empty(tensor.shape(), spec["type"]) if is_empty else np.from_dlpack(tensor)
            is_widened = spec["shape"] is not None and len(spec["shape"]) == self._is_batched
            feed[spec["name"]] = array[..., 0] if is_widened else array
        return feed

    def _response(self, outputs: Arrays) -> Any:
        """Triton has no scalars, so those get an axis of 1."""
        widened = {name: x[..., None] if x.ndim == self._is_batched else x for name, x in outputs.items()}
        return triton.InferenceResponse(
            [triton.Tensor.from_dlpack(n, _packed(x)) for n, x in widened.items()]
        )


def _report_unless_about_a_capsule(unraisable: Any) -> None:
    """Triton gives a used DLPack capsule a name that NumPy does not know, which would log every response."""
    if "PyCapsule_GetPointer called with incorrect name" not in str(unraisable.exc_value):
        sys.__unraisablehook__(unraisable)


def _packed(array: np.ndarray) -> np.ndarray:
    """A copy in C order. NumPy gives an empty array strides of 0, which Triton refuses."""
    strides = [array.itemsize * math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
    return np.lib.stride_tricks.as_strided(array.copy(), strides=strides)
