"""The order of a check. A step that goes wrong is recorded, and the steps that can still run do."""

import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import onnx

from helpers.backends import available_backends
from helpers.base.files import StrPath, check_output_file, refuse_overwriting
from helpers.engines import tensorrt_installed
from helpers.engines.plan_files import write_plan
from helpers.engines.profiles import given_sizes, value_ranges
from helpers.errors import InputError, LabError
from helpers.graphs.io.loading import model_files
from helpers.graphs.io.tensor_specs import output_specs
from helpers.graphs.precision.bfloat16 import element_types
from helpers.workflow.causes import find_causes, known_cause
from helpers.workflow.check import declared_shapes, native_steps
from helpers.workflow.check.advice import next_steps, reworded
from helpers.workflow.check.results import Report, Run, Step
from helpers.workflow.check.verdicts import drift_cause, judge_outputs, judge_repeats
from helpers.workflow.isolation import CrashError, Worker
from helpers.workflow.preparation.request import AnyShapes, Request, read_request
from helpers.workflow.preparation.samples import Arrays, make_samples, obstacle_to_running

# On a GPU, FP32 products are computed in TF32, which is good to about one part in a thousand.
TOLERANCES = {"fp32": 0.005, "fp16": 0.02, "bf16": 0.1, "int8": 0.1}
_OWN_PRECISIONS = {onnx.TensorProto.FLOAT16: "fp16", onnx.TensorProto.BFLOAT16: "bf16"}
_MOST_BATCHES = 64


def check_model(
    model: StrPath,
    *,
    precision: str = "fp32",
    shapes: AnyShapes | None = None,
    inputs: Arrays | StrPath | None = None,
    tolerance: float | None = None,
    engine_file: StrPath | None = None,
    keep_fp32: Collection[str] = (),
    option_names: Mapping[str, str] | None = None,
) -> Report:
    """Parse, build, compare and time an ONNX file. The engine is written only if the check passes.

    `option_names` says what the advice calls each flag, such as `{"--shape": "your_shapes"}`.
    """
    try:
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise InputError(f"The tolerance is a number from 0 up, such as 0.01, not {tolerance}.")
        request = read_request(model, precision, shapes, inputs)
        report = _describe(request, precision, tolerance, keep_fp32)
        _check(request, report, None if engine_file is None else Path(engine_file).expanduser())
    except InputError as error:
        error.args = (reworded(str(error), option_names or {}),)
        raise
    report.next_steps = next_steps(report, option_names or {})
    return report


def _check(request: Request, report: Report, destination: Path | None) -> None:
    if destination:
        refuse_overwriting(destination, request.inputs_file, *model_files(request.path))
        check_output_file(destination)
        if not tensorrt_installed():
            raise InputError(f"TensorRT is not installed, so {destination} cannot be built.")
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder, "model.engine")
        with closing(Worker()) as worker:
            _Check(request, report, worker, plan).run()
        if destination and report.passed:
            options = request.path, report.precision, report.profile
            write_plan(
                destination,
                plan.read_bytes(),
                *options,
                keep_fp32=report.kept_fp32,
                inputs=report.calibration_file,
            )
            report.engine_file = str(destination)


def _describe(request: Request, precision: str, tolerance: float | None, keep: Collection[str]) -> Report:
    model = request.model
    if keep and precision == "fp32":
        raise InputError("`--keep-fp32` needs a lower precision, such as `--precision fp16`.")
    # A graph that comes in 16 bits rounds as one that is converted here does.
    own = [name for element, name in _OWN_PRECISIONS.items() if element in element_types(model)]
    return Report(
        model=str(request.path),
        opset=next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None),
        nodes=len(model.graph.node),
        inputs=request.specs,
        outputs=output_specs(model),
        precision=precision,
        tolerance=max(TOLERANCES[name] for name in (precision, *own)) if tolerance is None else tolerance,
        profile=dict(request.profile),
        guessed_dimensions=list(request.guessed),
        random_inputs=not request.batches,
        inputs_file=str(request.inputs_file) if request.inputs_file else None,
        kept_fp32=[keep] if isinstance(keep, str) else list(dict.fromkeys(keep)),
    )


@contextmanager
def _recording(step: Step) -> Iterator[None]:
    step.status = "passed"
    try:
        yield
    except LabError as error:
        step.status, step.message = "crashed" if isinstance(error, CrashError) else "failed", str(error)


class _Check:
    def __init__(self, request: Request, report: Report, worker: Worker, plan: Path) -> None:
        self._request, self._report, self._worker, self._plan = request, report, worker, plan
        self._path = request.path.absolute()
        self._recipe = native_steps.Recipe(self._path)
        self._samples: list[Arrays] = []
        self._expected: list[Arrays] = []

    def run(self) -> None:
        report = self._report
        others = ["ort-cpu"] * (report.precision != "fp32")
        others += ["ort-tensorrt"] * ("ort-tensorrt" in available_backends()) + ["ort-cuda", "tensorrt"]
        reference = Run(backend="ort-cpu", precision="fp32")
        report.runs = [reference, *(Run(backend=name, precision=report.precision) for name in others)]
        self._run_reference(reference)
        if self._expected:
            self._judge_shapes()
        if report.precision != "fp32":
            self._convert()
        self._build()
        for run in report.runs[1:]:
            self._run_candidate(run)
        if not report.passed:
            steps = (report.conversion, report.parse, report.build, *report.runs)
            messages = [step.message for step in steps if step.went_wrong and step.message]
            made_up = report.random_inputs and "could not run" in reference.message
            with suppress(LabError):  # The failure stands without its cause.
                facts = report.profile, report.refused, messages, report.causes, made_up
                report.causes = self._worker.call(find_causes, self._path, *facts)

    def _run_reference(self, run: Run) -> None:
        report, batches = self._report, self._request.batches
        if obstacle := obstacle_to_running(report.inputs, report.outputs, report.random_inputs):
            run.status, run.message = "failed", obstacle
            return
        if any(len(spec.labels) > 1 for spec in report.inputs) and report.guessed_dimensions:
            with suppress(LabError):
                guesses = report.profile, report.guessed_dimensions
                report.profile |= self._worker.call(declared_shapes.better_guesses, self._path, *guesses)
        self._samples = make_samples(report.inputs, report.profile, batches[0] if batches else None)
        self._samples[1:1] = batches[1:_MOST_BATCHES]
        with _recording(run):
            self._expected = self._measure(run).outputs
            # Compared with itself, the reference can show only that it holds NaN.
            judge_outputs(run, self._expected, self._expected, report.tolerance)
            run.parity = [parity for parity in run.parity if not parity.passed]
        if run.parity:
            with suppress(LabError):
                _, node = self._worker.call(native_steps.watch, self._path, self._samples)
                finding = (
                    f"The first NaN comes from {node or 'outside any FP32 node'}, before any conversion."
                )
                report.causes.append(known_cause("nan-in-reference", filter(None, [node]), finding))

    def _judge_shapes(self) -> None:
        report = self._report
        calls = [(_shapes(x), _shapes(y)) for x, y in zip(self._samples, self._expected, strict=True)]
        chosen = list(given_sizes(report.inputs, self._request.given))
        with _recording(report.shapes):
            causes, report.remarks = self._worker.call(
                declared_shapes.judge_shapes, self._path, calls, chosen
            )
            report.causes += causes
            report.shapes.status = "failed" if causes else "passed"

    def _convert(self) -> None:
        report = self._report
        if not self._expected:
            report.conversion.message = "The reference did not run, so the model is tried as it is."
            return
        if report.precision == "fp16":
            with _recording(report.conversion):
                report.overflowing, _ = self._worker.call(native_steps.watch, self._path, self._samples)
                report.kept_fp32 = list(dict.fromkeys([*report.kept_fp32, *report.overflowing]))
        calibration = self._request.batches if report.precision == "int8" else ()
        recipe = native_steps.Recipe(self._path, report.precision, tuple(report.kept_fp32), calibration)
        try:
            self._worker.call(native_steps.convert, recipe)
        except InputError:
            raise
        except LabError as error:
            report.conversion.status, report.conversion.message = "failed", str(error)
        else:
            self._recipe = recipe
            report.conversion.status = report.conversion.status if report.conversion.went_wrong else "passed"

    def _build(self) -> None:
        report = self._report
        if not tensorrt_installed():
            report.parse.message = report.build.message = "TensorRT is not installed."
            return
        with _recording(report.parse):
            report.tensorrt, parse = self._worker.call(native_steps.parse, self._recipe)
            report.refused, report.unexamined_nodes = parse.refused, parse.unexamined
            if parse.refused:
                report.parse.status = "failed"
        if report.parse.went_wrong:
            report.build.message = "The model did not parse."
            return
        report.shape_inputs = parse.shape_inputs
        for spec in report.inputs:
            if spec.name in report.profile and not spec.dynamic and spec.name not in parse.shape_inputs:
                shape = report.profile[spec.name].max
                raise InputError(f"Input {spec.name!r} is {spec.shape_text}, which {shape} does not fit.")
        unset = [name for name in parse.shape_inputs if name not in report.profile]
        report.profile |= value_ranges(unset, self._samples)
        report.guessed_dimensions += [f"the values of {name}" for name in unset if report.random_inputs]
        with _recording(report.build):
            report.engine_bytes = self._worker.call(
                native_steps.build, self._recipe, report.profile, self._plan
            )

    def _run_candidate(self, run: Run) -> None:
        report = self._report
        if run.backend not in available_backends():
            library = "TensorRT" if run.backend == "tensorrt" else "onnxruntime-gpu"
            run.message = f"It needs an NVIDIA GPU and {library}."
        elif run.backend == "tensorrt" and report.engine_bytes is None:
            run.message = "No engine was built."
        elif not self._expected:
            run.message = "There is no reference to compare with."
        elif self._recipe.precision != run.precision:
            run.message = "The model was not converted."
        else:
            with _recording(run):
                measured = self._measure(run)
                worst = judge_outputs(run, self._expected, measured.outputs, report.tolerance)
                if run.status == "failed" and not report.runs[0].went_wrong:
                    self._find_drift(run, self._samples[worst])
                report.causes += judge_repeats(run, measured)
                if measured.left_out:
                    run.message += f"These ran on the CPU: {', '.join(measured.left_out)}."
            if run.message and run.backend != "ort-cpu":
                self._worker.close()  # A CUDA error can spoil every later call in its process.
            if (
                run.backend != "tensorrt" and "NOT_IMPLEMENTED" in run.message
            ):  # That is no fault of the model's.
                run.status, run.message = "skipped", f"This provider lacks a kernel. {run.message}"

    def _measure(self, run: Run) -> native_steps.Measured:
        if run.backend == "tensorrt":
            measured = self._worker.call(native_steps.run_engine, self._plan, self._samples)
        elif run.backend == "ort-tensorrt":
            measured = self._worker.call(
                native_steps.run_provider, self._recipe, self._report.profile, self._samples
            )
        else:
            measured = self._worker.call(native_steps.run_session, self._recipe, run.backend, self._samples)
        run.median_ms, run.p95_ms = measured.timing.median_ms, measured.timing.percentile_ms(95)
        return measured

    def _find_drift(self, run: Run, sample: Arrays) -> None:
        report = self._report
        with suppress(LabError):
            drift = self._worker.call(
                native_steps.find_drift, self._recipe, run.backend, sample, report.tolerance
            )
            run.first_bad_layer = drift.layer.node if drift else None
            cause = drift_cause(run, drift, [n for n in report.kept_fp32 if n not in report.overflowing])
            report.causes = [*(other for other in report.causes if other.kind != cause.kind), cause]


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
