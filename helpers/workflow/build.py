"""Building an engine file with no run of it: the work of `trtlab build`."""

from contextlib import closing
from pathlib import Path

from helpers.engines import build_plan, tensorrt_name
from helpers.engines.plan_files import BuildOptions, write_plan
from helpers.engines.profiles import complete_shapes, missing_profile
from helpers.engines.shape_ranges import Shapes, shape_option
from helpers.errors import TensorRTError
from helpers.workflow.causes import Evidence, find_causes, fix_command
from helpers.workflow.isolation import Worker
from helpers.workflow.preparation.input_arrays import as_tensors
from helpers.workflow.preparation.prepared_model import prepare
from helpers.workflow.preparation.request import Request


def build_file(request: Request, output: Path, *, progress: bool = False) -> str:
    """Write the plan and its sidecar, and return what there is to say of them."""
    request.check_destination(output)
    # A check may guess sizes. An engine that is kept must not rest on a guess.
    settled = request.profile if request.batches else complete_shapes(request.inputs, request.given)
    if unsettled := [spec for spec in request.inputs if spec.dynamic and spec.name not in settled]:
        dims = tuple(-1 if isinstance(size, str) else size for size in unsettled[0].shape or ())
        raise missing_profile(unsettled[0].name, dims, f"has the dynamic shape {dims}")
    with closing(Worker()) as worker:
        prepared = prepare(request, worker)
    precision, kept = request.precision, prepared.recipe.keep_fp32
    profile = prepared.request.profile | request.given
    try:
        plan = build_plan(
            request.model,
            precision=precision,
            shapes=profile,
            progress=progress,
            keep_fp32=kept,
            calibration=map(as_tensors, request.batches),
        )
    except TensorRTError as error:
        raise TensorRTError("\n".join([str(error), *_diagnosis(request.path, profile, error)])) from error
    write_plan(output, plan, BuildOptions(request.path, precision, profile, kept, request.inputs_file))
    ranges = [f"Range: {shape_option(name, profile[name])}" for name in profile if name not in request.given]
    wrote = f"Wrote {output}: {len(plan) / 2**20:.1f} MiB, {precision}, built by {tensorrt_name()}"
    return "\n".join([wrote, *ranges, *prepared.notes])


def _diagnosis(model: Path, profile: Shapes, error: TensorRTError) -> list[str]:
    lines = []
    for cause in find_causes(model, profile, Evidence(messages=[str(error)])):
        lines += [*cause.lines(), f"    Next: {fix_command(model) if cause.mendable else cause.fix}"]
    return ["Causes", *lines] if lines else []
