"""Building an engine file with no run of it: the work of `trtlab build`."""

from collections.abc import Sequence
from pathlib import Path

from helpers.base.files import check_output_file, refuse_overwriting
from helpers.engines import build_plan, tensorrt_name
from helpers.engines.plan_files import write_plan
from helpers.engines.profiles import complete_shapes
from helpers.engines.shapes import Shapes, parse_shapes, shape_option
from helpers.errors import InputError, TensorRTError
from helpers.graphs.io.loading import model_files, open_model
from helpers.graphs.io.tensor_specs import input_specs
from helpers.workflow.causes import find_causes
from helpers.workflow.check import native_steps
from helpers.workflow.check.advice import fix_command
from helpers.workflow.check.results import cause_lines
from helpers.workflow.preparation.request import read_request
from helpers.workflow.preparation.samples import as_tensors


def build_file(
    model: Path,
    output: Path,
    precision: str,
    shapes: list[str],
    inputs: Path | None,
    keep_fp32: Sequence[str],
    *,
    progress: bool,
) -> str:
    """Write the plan and its label, and return what there is to say of them."""
    given, kept, batches = parse_shapes(shapes), list(keep_fp32), []
    refuse_overwriting(output, inputs, *model_files(model))
    check_output_file(output)
    if kept and precision == "fp32":
        raise InputError("`--keep-fp32` needs a lower precision, such as `--precision fp16`.")
    if inputs or precision == "int8":
        request = read_request(model, precision, given, inputs)
        graph, profile, batches = request.model, request.profile, request.batches
    else:
        graph = open_model(model)
        profile = complete_shapes(input_specs(graph), given)
    lines = [f"Range: {shape_option(name, ends)}" for name, ends in profile.items() if name not in given]
    if precision == "fp16" and batches and (overflowing := native_steps.watch(model, batches)[0]):
        kept = list(dict.fromkeys([*kept, *overflowing]))
        lines.append(f"Kept in FP32, since they would overflow FP16: {', '.join(overflowing)}")
    try:
        plan = build_plan(
            graph,
            precision=precision,
            shapes=profile,
            progress=progress,
            keep_fp32=kept,
            calibration=map(as_tensors, batches),
        )
    except TensorRTError as error:
        raise TensorRTError("\n".join([str(error), *_diagnosis(model, profile, str(error))])) from error
    write_plan(output, plan, model, precision, profile, keep_fp32=kept, inputs=inputs)
    size = len(plan) / 2**20
    return "\n".join([f"Wrote {output}: {size:.1f} MiB, {precision}, built by {tensorrt_name()}", *lines])


def _diagnosis(model: Path, profile: Shapes, message: str) -> list[str]:
    lines = []
    for cause in find_causes(model, profile, [], [message], []):
        lines += [
            *cause_lines(cause),
            f"    Next: {fix_command(str(model), {}) if cause.mendable else cause.fix}",
        ]
    return ["Causes", *lines] if lines else []
