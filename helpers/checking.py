"""`trtlab check` and `trtlab fix` for Python. They take their options in any form that a notebook has."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path

from helpers.base.files import StrPath
from helpers.doctor.explain.option_names import OptionNames
from helpers.errors import InputError
from helpers.workflow.check.advice import next_steps
from helpers.workflow.check.checker import run_check
from helpers.workflow.check.report import Report
from helpers.workflow.check.verdicts import TOLERANCES
from helpers.workflow.fix.fixer import FixReport, run_fix
from helpers.workflow.preparation.input_arrays import AnyInputs
from helpers.workflow.preparation.request import AnyShapes, read_request, read_shapes


def check_model(
    model: StrPath,
    *,
    precision: str = "fp32",
    shapes: AnyShapes | None = None,
    inputs: AnyInputs | None = None,
    tolerance: float | None = None,
    engine_file: StrPath | None = None,
    keep_fp32: Collection[str] = (),
    option_names: Mapping[str, str] | None = None,
) -> Report:
    """Parse, build, compare and time an ONNX file. The engine is written only if the check passes.

    `option_names` says what the advice calls each flag, such as `{"--shape": "your_shapes"}`.
    """
    _check_tolerance(tolerance)
    names = OptionNames(option_names or {})
    request = read_request(
        model, precision=precision, shapes=shapes, inputs=inputs, keep_fp32=keep_fp32, names=names
    )
    report = run_check(request, tolerance, None if engine_file is None else Path(engine_file).expanduser())
    report.next_steps = next_steps(report, names)
    return report


def fix_model(
    model: StrPath,
    output: StrPath,
    *,
    shapes: AnyShapes | None = None,
    inputs: AnyInputs | None = None,
    tolerance: float = TOLERANCES["fp32"],
) -> FixReport:
    """Write a repaired copy of an ONNX file, unless it has no known fault or the copy gives other results."""
    _check_tolerance(tolerance)
    return run_fix(
        Path(model).expanduser(), Path(output).expanduser(), read_shapes(shapes), inputs, tolerance
    )


def _check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"The tolerance is a number from 0 up, such as 0.01, not {tolerance}.")
