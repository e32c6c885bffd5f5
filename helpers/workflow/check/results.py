"""What a check found, as data, as text and as JSON."""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tabulate import tabulate

from helpers.base.display import listing
from helpers.engines.refusals import Refusal
from helpers.engines.shapes import ShapeRange, shape_option
from helpers.graphs.io.tensor_specs import TensorSpec
from helpers.measure import Parity
from helpers.measure.repeatability import Repeatability
from helpers.workflow.causes import Cause

Status = Literal["passed", "failed", "crashed", "skipped"]
_WIDTH = 100
_NODES_SHOWN = 8
_NODES_IN_A_HEADING = 3


@dataclass
class Step:
    status: Status = "skipped"
    message: str = ""

    @property
    def went_wrong(self) -> bool:
        return self.status in ("failed", "crashed")


@dataclass(kw_only=True)
class Run(Step):
    backend: str
    precision: str
    median_ms: float | None = None
    p95_ms: float | None = None
    parity: list[Parity] = field(default_factory=list)
    """Each output's worst result over the samples."""
    top_changes: dict[str, float] = field(default_factory=dict)
    """For `int8`, the share of each output's rows whose largest value is in another place."""
    first_bad_layer: str | None = None
    repeatability: Repeatability | None = None
    plain_calls: Repeatability | None = None
    """The same test with no replay, for an engine that is replayed as a CUDA graph."""


@dataclass(kw_only=True)
class Report:
    model: str
    opset: int | None
    nodes: int
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    precision: str
    tolerance: float
    profile: dict[str, ShapeRange]
    """The range of each dynamic input, and of the values of each of `shape_inputs`."""
    guessed_dimensions: list[str]
    random_inputs: bool
    tensorrt: str | None = None
    parse: Step = field(default_factory=Step)
    refused: list[Refusal] = field(default_factory=list)
    unexamined_nodes: int = 0
    build: Step = field(default_factory=Step)
    engine_bytes: int | None = None
    engine_file: str | None = None
    runs: list[Run] = field(default_factory=list)
    """The reference first: the unchanged model on ORT's CPU provider."""
    next_steps: list[str] = field(default_factory=list)
    inputs_file: str | None = None
    shape_inputs: list[str] = field(default_factory=list)
    shapes: Step = field(default_factory=Step)
    """Whether the reference's outputs have their declared shapes, and hold any values."""
    conversion: Step = field(default_factory=Step)
    kept_fp32: list[str] = field(default_factory=list)
    overflowing: dict[str, float] = field(default_factory=dict)
    """The nodes that were kept because they would overflow in FP16, with the value that they reach."""
    causes: list[Cause] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        return [self.shapes, self.conversion, self.parse, self.build, *self.runs]

    @property
    def calibration_file(self) -> str | None:
        return self.inputs_file if self.precision == "int8" else None

    @property
    def passed(self) -> bool:
        """Nothing that was tried went wrong. Steps may have been skipped."""
        return not any(step.went_wrong for step in self.steps)

    def to_json(self) -> str:
        def without_infinity(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: None if value == math.inf else value for key, value in pairs}

        content = {"passed": self.passed, **asdict(self, dict_factory=without_infinity)}
        content["profile"] = {name: shapes._asdict() for name, shapes in self.profile.items()}
        return json.dumps(content, indent=2, allow_nan=False)

    def __str__(self) -> str:
        sections = (_interface, _conversion, _tensorrt, _runs, _causes, _next_steps, _verdict)
        return "\n\n".join("\n".join(lines) for section in sections if (lines := section(self)))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return listing(str(self))


def _interface(report: Report) -> list[str]:
    rows = [("input", spec.name, spec.type, spec.shape_text) for spec in report.inputs]
    rows += [("output", spec.name, spec.type, spec.shape_text) for spec in report.outputs]
    lines = [f"{report.model}: {_count(report.nodes, 'node')}, opset {report.opset}", _table(rows)]
    for name, shapes in report.profile.items():
        lines.append(
            f"  {'values' if name in report.shape_inputs else 'range':8}{shape_option(name, shapes)}"
        )
    return lines


def _conversion(report: Report) -> list[str]:
    if report.precision == "fp32":
        return []
    lines = [f"Conversion to {report.precision}", *_step("convert", report.conversion)]
    if report.overflowing:
        peak = max(report.overflowing.values())
        text = f"Kept in FP32, since values reach {peak:.3g} and overflow FP16: {_listed(report.overflowing)}"
        lines.append(_wrap(text, "    ", "      "))
    elif report.precision == "fp16" and report.conversion.status == "passed":
        lines.append("    No value of the FP32 run would overflow.")
    if asked := [node for node in report.kept_fp32 if node not in report.overflowing]:
        lines.append(_wrap(f"Kept in FP32, as asked: {_listed(asked)}", "    ", "      "))
    return lines


def _tensorrt(report: Report) -> list[str]:
    lines = [f"{report.tensorrt or 'TensorRT'}, {report.precision}", *_step("parse", report.parse)]
    alike: dict[tuple[str, str], list[str]] = {}
    for refusal in report.refused:
        alike.setdefault((refusal.operator, refusal.reason), []).append(refusal.node)
    for (operator, reason), nodes in alike.items():
        where = f"{operator} at {_listed(nodes)}" if operator else "The whole model"
        lines += [_wrap(where, "    ", "    "), _wrap(reason, "      ", "      ")]
    if report.unexamined_nodes:
        lines.append(f"    {_count(report.unexamined_nodes, 'node')} after those could not be tried.")
    size = f", {report.engine_bytes / 2**20:.1f} MiB" if report.engine_bytes else ""
    saved = f", saved as {report.engine_file}" if report.engine_file else ""
    return lines + _step("build", report.build, size + saved)


def _runs(report: Report) -> list[str]:
    source = "random inputs" if report.random_inputs else "your inputs"
    lines = [f"Runs on {source}, with a tolerance of {report.tolerance:g}"]
    for run in report.runs:
        timing = f", median {run.median_ms:.3f} ms, p95 {run.p95_ms:.3f} ms" if run.median_ms else ""
        role = " (reference)" if run is report.runs[0] else ""
        lines += _step(f"{run.backend} {run.precision}{role}", run, timing)
        for parity in run.parity:
            finding = parity.problem or f"error {parity.error:.1e}"
            lines.append(f"    {parity.output}: {finding}{'' if parity.passed else '  <- failed'}")
        for name, share in run.top_changes.items():
            lines.append(f"    {name}: the cost of int8 is another top value in {share:.1%} of rows")
        if repeats := run.repeatability:
            how = ", replayed as a CUDA graph" if run.plain_calls else ""
            mark = "  <- failed" if repeats.differing else ""
            lines.append(f"    repeatability: {repeats.differing} of {repeats.calls} calls differ{how}{mark}")
        if run is report.runs[0] and report.shapes.status != "skipped":
            lines += _step("declared shapes", report.shapes)
    return lines


def cause_lines(cause: Cause) -> list[str]:
    where = f"At {_listed(cause.nodes, _NODES_IN_A_HEADING)}: " if cause.nodes else ""
    mend = " `trtlab fix` mends this." if cause.mendable else ""
    return [f"  {where}{cause.title}.{mend}", _wrap(cause.finding, "    ", "    ")]


def _causes(report: Report) -> list[str]:
    return ["Causes", *(line for cause in report.causes for line in cause_lines(cause))] * bool(report.causes)


def _next_steps(report: Report) -> list[str]:
    lines = ["Next steps"]
    for number, step in enumerate(report.next_steps, 1):
        advice, _, command = step.partition("\n")  # A command stays on one line, to be copied.
        lines += [_wrap(advice, f"  {number}. ", "     "), *([f"       {command}"] if command else [])]
    return lines if report.next_steps else []


def _verdict(report: Report) -> list[str]:
    if not report.passed:
        return ["FAILED"]
    engine_ran = any(run.backend == "tensorrt" and run.status == "passed" for run in report.runs)
    return ["PASSED" if engine_ran else "PASSED so far: no engine has run, so its answers are unchecked"]


def _step(title: str, step: Step, detail: str = "") -> list[str]:
    if step.status == "skipped":
        return [f"  {title}: skipped. {step.message}"]
    message = [_wrap(line.strip(), "    ", "    ") for line in step.message.splitlines()]
    return [f"  {title}: {step.status}{detail}", *message]


def _listed(names: Iterable[str], most: int = _NODES_SHOWN) -> str:
    nodes = list(names)
    more = f" and {len(nodes) - most} more (the JSON lists all)" if nodes[most:] else ""
    return ", ".join(nodes[:most]) + more


def _table(rows: Iterable[Sequence[str]]) -> str:
    return textwrap.indent(tabulate(rows, tablefmt="plain", disable_numparse=True), "  ")


def _wrap(text: str, first: str, others: str) -> str:
    """What stands between backticks is to be copied, so it stays on one line."""
    return textwrap.fill(
        re.sub("`[^`]*`", lambda code: code[0].replace(" ", "\0"), text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=others,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
