"""The order of a check. A step that goes wrong is recorded, and the steps that can still run do."""

import tempfile
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from pathlib import Path

from helpers.backends import available_backends
from helpers.base.files import StrPath
from helpers.doctor.explain.option_names import OptionNames
from helpers.engines import tensorrt_installed
from helpers.engines.plan_files import write_plan
from helpers.engines.profiles import given_sizes, value_ranges
from helpers.errors import InputError, LabError
from helpers.graphs.io.loading import opset_version
from helpers.graphs.io.tensor_specs import output_specs
from helpers.sessions.provider_runner import RacingKernelsError
from helpers.sessions.session import MissingKernelError, RunError
from helpers.workflow.causes import Evidence, find_causes, known_cause
from helpers.workflow.check.advice import next_steps
from helpers.workflow.check.candidate import Candidate, Measured
from helpers.workflow.check.declared_shapes import judge_shapes
from helpers.workflow.check.report import Report, Run
from helpers.workflow.check.verdicts import default_tolerance, drift_cause, judge_outputs, judge_repeats
from helpers.workflow.isolation import Worker
from helpers.workflow.preparation.input_arrays import AnyInputs, Arrays
from helpers.workflow.preparation.prepared_model import Prepared, Recipe, find_peaks, prepare
from helpers.workflow.preparation.request import AnyShapes, check_tolerance, read_request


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
    check_tolerance(tolerance)
    names = OptionNames(option_names or {})
    request = read_request(
        model, precision=precision, shapes=shapes, inputs=inputs, keep_fp32=keep_fp32, names=names
    )
    if destination := None if engine_file is None else Path(engine_file).expanduser():
        request.check_destination(destination)
        if not tensorrt_installed():
            raise InputError(f"TensorRT is not installed, so {destination} cannot be built.")
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder, "model.engine")
        with closing(Worker()) as worker:
            prepared = prepare(request, worker)
            report = _new_report(prepared, tolerance)
            _Check(prepared, report, worker, plan).run()
        if destination and report.passed:
            write_plan(destination, plan.read_bytes(), report.build_options)
            report.engine_file = str(destination)
    report.next_steps = next_steps(report, names)
    return report


def _new_report(prepared: Prepared, tolerance: float | None) -> Report:
    request, model = prepared.request, prepared.request.model
    return Report(
        model=str(request.path),
        opset=opset_version(model),
        nodes=len(model.graph.node),
        inputs=request.inputs,
        outputs=output_specs(model),
        precision=request.precision,
        tolerance=default_tolerance(model, request.precision) if tolerance is None else tolerance,
        profile=dict(request.profile),
        guessed_dimensions=list(request.guessed),
        random_inputs=not request.batches,
        inputs_file=str(request.inputs_file) if request.inputs_file else None,
        kept_fp32=list(prepared.recipe.keep_fp32),
        overflowing=prepared.overflowing,
    )


class _Check:
    def __init__(self, prepared: Prepared, report: Report, worker: Worker, plan: Path) -> None:
        self._prepared, self._report, self._worker = prepared, report, worker
        self._path = prepared.recipe.model
        self._candidate = Candidate(Recipe(self._path), report.profile, plan)  # Not yet converted.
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
            evidence = Evidence(report.refused, messages, report.causes, report.random_inputs_failed)
            with suppress(LabError):  # The failure stands without its cause.
                report.causes = self._worker.call(find_causes, self._path, report.profile, evidence)

    def _run_reference(self, run: Run) -> None:
        report, request = self._report, self._prepared.request
        if request.obstacle:
            run.status, run.message = "failed", request.obstacle
            return
        self._samples = request.samples
        try:
            self._expected = self._measure(run).outputs
        except LabError as error:
            run.fail(error)
            report.random_inputs_failed = report.random_inputs and isinstance(error, RunError)
            return
        # Compared with itself, the reference can show only that it holds NaN.
        judge_outputs(run, self._expected, self._expected, report.tolerance)
        run.parity = [parity for parity in run.parity if not parity.passed]
        if run.parity:
            with suppress(LabError):
                node = self._worker.call(find_peaks, self._path, self._samples).first_nan
                finding = f"The first NaN comes from {node or 'no FP32 node'}, before any conversion."
                report.causes.append(known_cause("nan-in-reference", filter(None, [node]), finding))

    def _judge_shapes(self) -> None:
        report = self._report
        calls = [(_shapes(x), _shapes(y)) for x, y in zip(self._samples, self._expected, strict=True)]
        chosen = list(given_sizes(report.inputs, self._prepared.request.given))
        with report.shapes.recording():
            causes, report.remarks = self._worker.call(judge_shapes, self._path, calls, chosen)
            report.causes += causes
            report.shapes.status = "failed" if causes else "passed"

    def _convert(self) -> None:
        report = self._report
        if not self._expected:
            report.conversion.message = "The reference did not run, so the model is tried as it is."
            return
        candidate = self._candidate._replace(recipe=self._prepared.recipe)
        try:
            self._worker.call(candidate.convert)
        except InputError:
            raise
        except LabError as error:
            report.conversion.fail(error)
            return
        self._candidate, report.conversion.status = candidate, "passed"
        if self._prepared.overflow_error:
            report.conversion.fail(self._prepared.overflow_error)

    def _build(self) -> None:
        report = self._report
        if not tensorrt_installed():
            report.parse.message = report.build.message = "TensorRT is not installed."
            return
        with report.parse.recording():
            report.tensorrt, parse = self._worker.call(self._candidate.parse)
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
        # The candidate shares this profile.
        report.profile |= value_ranges(unset, self._samples)
        report.guessed_dimensions += [f"the values of {name}" for name in unset if report.random_inputs]
        with report.build.recording():
            report.engine_bytes = self._worker.call(self._candidate.build)

    def _run_candidate(self, run: Run) -> None:
        report = self._report
        if run.backend not in available_backends():
            library = "TensorRT" if run.backend == "tensorrt" else "onnxruntime-gpu"
            run.message = f"It needs an NVIDIA GPU and {library}."
        elif run.backend == "tensorrt" and report.engine_bytes is None:
            run.message = "No engine was built."
        elif not self._expected:
            run.message = "There is no reference to compare with."
        elif self._candidate.recipe.precision != run.precision:
            run.message = "The model was not converted."
        else:
            self._compare(run)

    def _compare(self, run: Run) -> None:
        report = self._report
        try:
            measured = self._measure(run)
        except LabError as error:
            run.fail(error)
            if isinstance(error, MissingKernelError):
                run.status, run.message = "skipped", f"This provider lacks a kernel. {error}"
            elif isinstance(error, RacingKernelsError):
                run.status = "skipped"
            if run.backend != "ort-cpu":
                self._worker.close()  # A CUDA error can break every later call in its process.
            return
        worst = judge_outputs(run, self._expected, measured.outputs, report.tolerance)
        if run.status == "failed" and not report.runs[0].went_wrong:
            self._find_drift(run, self._samples[worst])
        report.causes += judge_repeats(run, measured)
        if measured.left_out:
            run.message = f"These ran on the CPU: {', '.join(measured.left_out)}."

    def _measure(self, run: Run) -> Measured:
        measured = self._worker.call(self._candidate.run, run.backend, self._samples)
        run.median_ms, run.p95_ms = measured.timing.median_ms, measured.timing.percentile_ms(95)
        return measured

    def _find_drift(self, run: Run, sample: Arrays) -> None:
        report = self._report
        with suppress(LabError):
            drift = self._worker.call(self._candidate.find_drift, run.backend, sample, report.tolerance)
            run.first_bad_layer = drift.layer.node if drift else None
            cause = drift_cause(run, drift, [n for n in report.kept_fp32 if n not in report.overflowing])
            report.causes = [*(other for other in report.causes if other.kind != cause.kind), cause]


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
