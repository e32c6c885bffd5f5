"""Building an engine file, and holding it to the reference before it is written: `trtlab build`."""

from contextlib import closing, suppress
from pathlib import Path
from typing import TextIO

from helpers.backends import available_backends
from helpers.base.files import nearest_folder
from helpers.base.scratch import scratch_folder
from helpers.doctor.explain.option_names import FLAGS
from helpers.engines import tensorrt_name
from helpers.engines.plan_files import BuildOptions, shell_command
from helpers.engines.profiles import value_ranges
from helpers.engines.refusals import Parse
from helpers.engines.shape_ranges import shape_option
from helpers.errors import LabError, NoRoomError, TensorRTError
from helpers.parts.manifest import read_manifest
from helpers.workflow.candidate import Candidate
from helpers.workflow.causes import Cause, Evidence, find_causes, with_culprit
from helpers.workflow.comparison.accuracy import DETECTION_MEASURES
from helpers.workflow.comparison.judge import Judge
from helpers.workflow.comparison.reference import Reference
from helpers.workflow.comparison.verdict import Criteria, Verdict
from helpers.workflow.comparison.wording import answer_lines
from helpers.workflow.isolation import CrashError, Worker
from helpers.workflow.preparation.prepared_model import Prepared, prepare
from helpers.workflow.preparation.request import Request
from helpers.workflow.remedies import cures, find_remedies, trial_seconds
from helpers.workflow.report_text import numbered_steps
from helpers.workflow.split_candidate import new_candidate


def build_file(
    request: Request, output: Path, criteria: Criteria | None = None, *, progress: TextIO | None = None
) -> str:
    """Write the plan and its sidecar, and return what there is to say of them.

    With a GPU the engine is run first. With none, a lower precision is emulated.
    """
    request.check_destination(output)
    request.require_ranges()
    can_run, judge = "tensorrt" in available_backends(), None
    remarks = ["No engine can run here, so its answers are unchecked."] * (not can_run)
    # The plan waits for its verdict on the output's disk. The temporary folder may be in memory.
    with scratch_folder(nearest_folder(output)) as folder, closing(Worker(progress)) as worker:
        prepared = prepare(request, worker)
        if can_run or request.precision != "fp32":
            try:
                prepared = (judge := Judge(prepared, worker, criteria)).prepared
            except LabError as error:  # It may need a plugin that only TensorRT has.
                remarks = [f"Its answers are unchecked, since there is no reference. {error}"]
        candidate = new_candidate(
            prepared.recipe, prepared.request.profile | request.given, Path(folder, "plan")
        )
        try:
            size, notes = _build(candidate, prepared, worker, progress)
        except NoRoomError as error:
            raise NoRoomError(output, error.args[1]) from error
        if judge:
            remarks = _verify(candidate, judge, worker, can_run) + remarks
        profile, kept = candidate.profile, prepared.recipe.keep_fp32
        options = BuildOptions(request.path, request.precision, profile, kept, request.inputs_file)
        candidate.save(output, options)
    ranges = [f"Range: {shape_option(name, profile[name])}" for name in profile if name not in request.given]
    if request.split:
        engines = read_manifest(output).engines
        ranges = [f"Engine: {output / part.engine_file(request.precision)}" for part in engines]
    wrote = f"Wrote {output}: {size / 2**20:.1f} MiB, {request.precision}, built by {tensorrt_name()}"
    return "\n".join([wrote, *ranges, *prepared.notes, *notes, *remarks])


def _build(
    candidate: Candidate, prepared: Prepared, worker: Worker, progress: TextIO | None
) -> tuple[int, list[str]]:
    """Return the bytes that were built, and the candidate's notes."""
    request, parse = prepared.request, Parse()
    try:
        _, parse = worker.call(candidate.parse)
        shape_tensors = [name for name in parse.shape_inputs if name not in candidate.profile]
        candidate.profile.update(value_ranges(shape_tensors, request.batches))
        size = worker.call(candidate.build, progress is not None)
    except (TensorRTError, CrashError) as error:
        evidence = Evidence(parse.refused, [] if parse.refused else [str(error)])
        diagnosis = [] if request.split else _diagnosis(request, candidate, evidence, worker, progress)
        raise TensorRTError("\n".join([str(error), *diagnosis])) from error
    return size, worker.call(candidate.notes)


def _verify(candidate: Candidate, judge: Judge, worker: Worker, can_run: bool) -> list[str]:
    """Raises unless the answers are right. An engine that nothing could be found against is written."""
    request, reference = judge.prepared.request, judge.reference
    data = "your inputs" if request.batches else "random inputs"
    unknown = "Its answers are unchecked" if can_run else f"There is no forecast for {request.precision}"
    if reference.has_nan:
        return [f"{unknown}: on {data}, the unchanged model gives NaN."]
    if can_run:
        tested = candidate.with_recipe(judge.recipe)
        if tested.plan != candidate.plan:
            worker.call(tested.build)
        verdict, heading = judge.judge(worker.call(tested.outputs, judge.samples)), "The engine"
    elif (forecast := judge.forecast()) is None:
        return [f"{request.precision} could not be emulated. {judge.obstacle}"]
    else:
        verdict, heading = forecast, f"{request.precision}, emulated on the CPU,"
    lines = [f"{heading} against the reference, on {data}:"]
    lines += answer_lines(verdict.parity, verdict.faithfulness, verdict.accuracy)
    by_default = judge.criteria == Criteria()
    if by_default and not request.batches and _loses_only_detections(verdict):
        doubt = "Rounding changes what it finds in noise, which says little about real data."
        return [f"Its accuracy is unchecked. {doubt} Give some with --inputs."]
    if not (verdict.passed or (by_default and _differs_only_in_ties(reference, verdict))):
        flags = {
            "--precision": [request.precision],
            "--shape": [shape_option(*entry) for entry in request.given.items()],
            "--inputs": [str(request.inputs_file)] * bool(request.inputs_file),
            "--keep-fp32": request.keep_fp32,
            **judge.criteria.flags,
        }
        way_out = "If this loss suits your task, say so with --max-loss or --metric. " * bool(
            verdict.faithful and verdict.accuracy
        )
        if way_out and not request.batches:
            way_out += "A model often loses less on real data: give some with --inputs. "
        next_step = f"{way_out}To find the cause:\n  {shell_command('check', request.source, flags)}"
        raise TensorRTError("\n".join(["No engine was written.", *lines, next_step]))
    if doubt := reference.proves_nothing:
        return [f"{unknown}. {doubt} Give real data with --inputs."]
    return lines


def _loses_only_detections(verdict: Verdict) -> bool:
    failed = {each.measure for each in verdict.accuracy if not each.passed}
    return verdict.faithful and bool(failed) and failed.issubset(DETECTION_MEASURES)


def _differs_only_in_ties(reference: Reference, verdict: Verdict) -> bool:
    """Where every score is 0 on both sides, all of a detector's rows tie, and an engine may pick any."""
    first, measures = reference.outputs[0], {each.measure for each in verdict.accuracy}
    keeps_nothing = reference.traits.picked.issuperset(first) and any(
        not first[name].any() for name in reference.idle
    )
    return keeps_nothing and "matched rows" in measures and measures.isdisjoint(DETECTION_MEASURES)


def _diagnosis(
    request: Request, candidate: Candidate, evidence: Evidence, worker: Worker, progress: TextIO | None
) -> list[str]:
    def say(step: str) -> None:
        if progress:
            print(step, file=progress, flush=True)

    causes: list[Cause] = []
    with suppress(LabError):  # The failure stands without its cause.
        causes = worker.call(find_causes, request.path.absolute(), candidate.profile, evidence)
    for failure in evidence.messages:
        causes = with_culprit(causes, candidate.recipe, candidate.profile, failure, worker)
    with worker.until(worker.clock() + trial_seconds()):
        remedies, causes = find_remedies(request, causes, worker, say=say, may_split=True)
    lines = ["Causes"] * bool(causes) + [line for cause in causes for line in cause.lines()]
    return [*lines, "Next steps", *numbered_steps(cures(remedies, causes, FLAGS))]
