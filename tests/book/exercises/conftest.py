from functools import cache

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from torch.onnx._internal.exporter._registration import ONNXRegistry

from helpers.book.exercises import exercises_of, lesson_numbers
from helpers.book.lessons import lesson_paths
from helpers.book.runtime.needs import machine_has
from helpers.book.runtime.skipping import NEEDS_LINE

EXERCISES = [exercise for number in lesson_numbers() for exercise in exercises_of(number)]
EXPORTING = ("04-any-size", "04-branch")
OPERATOR_TABLE = cache(ONNXRegistry.from_torchlib)


@cache
def code_cells(number):
    path = next(path for path in lesson_paths() if path.name.startswith(number))
    return [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def cells_up_to(exercise):
    cells = code_cells(exercise.name[:2])
    last = next(index for index, cell in enumerate(cells) if f'check("{exercise.name}"' in cell)
    return cells[: last + 1]


@pytest.fixture(autouse=True, scope="module")
def one_operator_table():
    """PyTorch's exporter spends two thirds of a small export on building the same table again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(OPERATOR_TABLE))
        yield


@pytest.fixture(
    params=[pytest.param(e, id=e.name, marks=[pytest.mark.slow] * (e.name in EXPORTING)) for e in EXERCISES]
)
def exercise(request):
    """Each exercise of each lesson, found without a list, so that a new one is held to the same tests."""
    guard = NEEDS_LINE.match(cells_up_to(request.param)[-1])
    if guard and not machine_has(guard["need"]):
        pytest.skip(f"needs {guard['need']}")
    return request.param


@pytest.fixture
def lesson_so_far(exercise):
    """The lesson's cells as plain Python, ending with the exercise's."""
    return [TransformerManager().transform_cell(cell) for cell in cells_up_to(exercise)]


@pytest.fixture
def lesson_code():
    return lambda number: "\n".join(code_cells(number))
