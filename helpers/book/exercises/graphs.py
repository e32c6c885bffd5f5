"""Running a graph that a learner made, with ONNX Runtime's errors passed on to them."""

import torch

from helpers.book.exercises import UnusableResultError
from helpers.errors import LabError
from helpers.graphs.io.loading import Model
from helpers.runner import Tensors
from helpers.sessions import SessionRunner


def open_learners_graph(model: Model) -> SessionRunner:
    try:
        return SessionRunner(model)
    except LabError as error:
        raise UnusableResultError(str(error)) from error


def run_learners_graph(runner: SessionRunner, inputs: Tensors) -> dict[str, torch.Tensor]:
    try:
        return runner(inputs)
    except LabError as error:
        raise UnusableResultError(str(error)) from error
