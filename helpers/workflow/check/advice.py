"""What to do after a check, the most pressing first. A command goes on a second line."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from helpers.engines.plan_files import build_command, shell_command
from helpers.engines.shapes import shape_option
from helpers.workflow.check.results import Report

_OPTIONS = re.compile(r"`(--[\w-]+)( [^`]*)?`")
_PLACEHOLDER = re.compile(r"[A-Z:]+(\.\w+)?")


def next_steps(report: Report, option_names: Mapping[str, str]) -> list[str]:
    steps = [*_mending(report, option_names), *_unexplained(report), *report.remarks, *_trusting(report)]
    steps += _shipping(report) if report.passed else []
    return [reworded(step, option_names) for step in dict.fromkeys(steps)]


def reworded(text: str, option_names: Mapping[str, str]) -> str:
    """Each flag becomes the variable that stands for it, such as `your_precision = "fp16"`."""

    def variable(found: re.Match[str]) -> str:
        if found[1] not in option_names:
            return found[0]
        values = [word for word in shlex.split(found[2] or "") if word != found[1]]
        if not values or _PLACEHOLDER.fullmatch(values[0]):
            return f"`{option_names[found[1]]}`"
        return f"`{option_names[found[1]]} = {values if values[1:] else values[0]!r}`"

    text = _OPTIONS.sub(variable, text)
    return re.sub(r"^--[\w-]+", lambda flag: option_names.get(flag[0], flag[0]), text)


def fix_command(model: str, options: Mapping[str, list[str]]) -> str:
    # The model's own folder may be a cache, or may not be writable.
    return shell_command("fix", model, {**options, "-o": [f"{Path(model).stem}.fixed.onnx"]})


def _mending(report: Report, option_names: Mapping[str, str]) -> Iterator[str]:
    if any(cause.mendable for cause in report.causes):
        if "fix" in option_names:
            yield f"Have the graph mended, and the copy checked: `{option_names['fix']} = True`."
        else:
            dynamic = [spec.name for spec in report.inputs if len(spec.labels) > 1]
            options = {"--shape": [shape_option(name, report.profile[name]) for name in dynamic]}
            yield f"Mend the graph, and check the new file.\n{fix_command(report.model, options)}"
    yield from (cause.fix for cause in report.causes if not cause.mendable)


def _unexplained(report: Report) -> Iterator[str]:
    reference, *others = report.runs
    if any(step.status == "crashed" for step in report.steps):
        yield (
            "A crash is a lack of memory, or a fault in the library. Cut the model down with "
            "onnx.utils.extract_model until you have the node, then rewrite it or try another release."
        )
    if report.causes:
        return
    if reference.status == "failed" and "could not run" in reference.message and report.random_inputs:
        yield "Made-up values may not suit the node above. Give real ones: `--inputs FILE.npz`."
    elif reference.status == "failed":
        yield (
            "Get a clean run on ONNX Runtime's CPU provider, or there is nothing to compare an engine with. "
            "Mend what its message names, or export the model again (lesson 04)."
        )
    if report.refused:
        yield (
            "See that onnx.checker accepts the file, and that its inputs and outputs are tensors of types "
            "that TensorRT has, such as float32, float16, int32, int64 and bool (lesson 04)."
        )
    if report.conversion.status == "failed":
        yield "The conversion did not work on this graph. Check it as it is: `--precision fp32`."
    if report.build.status == "failed":
        yield "Read the builder's message above. `trtlab explain` and lesson 12 cover the common ones."
    for run in others:
        if run.status == "failed" and run.parity:
            yield f"Find out whether the difference on {run.backend} matters to your task (lesson 07)."
        elif run.status == "failed" and not reference.went_wrong:
            yield f"Read the message from {run.backend} above. `trtlab doctor` checks the installation."


def _trusting(report: Report) -> Iterator[str]:
    if [run.backend for run in report.runs if run.precision == "fp16" and run.parity] == ["ort-cpu"]:
        yield (
            "Do not trust FP16 yet. ONNX Runtime's CPU provider computes much of it in FP32, which hides "
            "overflow and rounding. Only the ranges of these inputs were checked (lesson 07)."
        )
    if report.precision == "int8" and report.passed:
        yield "INT8 was priced on the data that calibrated it. Score it on other data, in your own metric."
    for plain in (run.plain_calls for run in report.runs if run.status == "passed"):
        if plain and plain.differing:
            yield (
                f"Replay this engine as a CUDA graph, as trtlab does. Called plainly, it gave other bits in "
                f"{plain.differing} of {plain.calls} calls (lesson 09)."
            )
    if report.guessed_dimensions:
        names = ", ".join(report.guessed_dimensions)
        yield f"Sizes were guessed for {names}. Give the range to serve: `--shape NAME:MIN:OPT:MAX`."
    if report.random_inputs and report.inputs and (report.passed or not report.causes):
        yield "Check with real data, which can overflow where random data does not: `--inputs FILE.npz`."


def _shipping(report: Report) -> Iterator[str]:
    if not any(run.backend == "tensorrt" and run.status == "passed" for run in report.runs):
        yield "Run this check on the GPU that you will deploy on, with TensorRT installed."
    elif report.precision == "fp32":
        yield "See what half precision buys and costs: `--precision fp16`."
    if report.build.status == "passed" and not report.engine_file:
        kept, data = report.kept_fp32, report.calibration_file
        command = build_command(report.model, report.precision, report.profile, keep_fp32=kept, inputs=data)
        yield f"Keep the engine: add -o FILE.engine to this check, or build it alone.\n{command}"
