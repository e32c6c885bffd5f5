"""From a failure to its cause: in the graph where that shows one, or else in a library's message.

What each kind is called, and what to do about it, is in the catalogue of `explain`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from helpers.doctor.explain import explain
from helpers.doctor.explain.kinds import catalogue
from helpers.engines.profiles import shapes_at_ends
from helpers.engines.refusals import Refusal
from helpers.engines.shapes import ShapeRange, Shapes, shape_option
from helpers.graphs.io.loading import open_model
from helpers.graphs.io.nodes import all_nodes
from helpers.graphs.io.tensor_specs import TensorSpec, input_specs
from helpers.graphs.passes import Fault, find_faults
from helpers.graphs.shapes.faults import ShapeFault, find_shape_fault
from helpers.graphs.shapes.shape_tensors import size_inputs


@dataclass(frozen=True)
class Cause:
    kind: str
    """Its name in docs/troubleshooting.md."""
    title: str
    nodes: tuple[str, ...]
    """Where it lies: nodes, or else inputs and outputs."""
    finding: str
    fix: str
    mendable: bool = False
    """Whether `trtlab fix` mends it."""


def known_cause(kind: str, nodes: Iterable[str], finding: str, hint: str = "") -> Cause:
    entry = next(entry for entry in catalogue() if entry.name == kind)
    fix = [sentence.say for sentence in entry.fix if not sentence.when and "{" not in sentence.say]
    return Cause(kind, entry.title, tuple(nodes), finding, " ".join([*fix, hint]).strip())


def find_causes(
    path: Path,
    profile: Shapes,
    refused: Sequence[Refusal],
    messages: Sequence[str],
    known: Sequence[Cause],
    made_up: bool = False,
) -> list[Cause]:
    """The causes of the parser's refusals and of other steps' messages, with those already `known`.

    `made_up` says that the reference failed on inputs whose values were made up.
    """
    model = open_model(path)
    specs = input_specs(model)
    settled = all(spec.shape is not None and (spec.name in profile or not spec.dynamic) for spec in specs)
    ends = shapes_at_ends(specs, profile) if settled else []
    said = "\n".join([*(f"{r.node} {r.operator} {r.reason}" for r in refused), *messages])
    faults = find_faults(model, ends[0] if ends else None)

    causes = [_mendable(fault) for fault in faults if _is_to_blame(fault, said, known)]
    causes = causes or _from_size_inputs(model, said, made_up)
    if not causes and (shape_fault := find_shape_fault(model, ends)):
        causes.append(from_shape_fault(shape_fault, specs, profile))
    # A fault in the graph upsets each library in its own way, and their messages then add nothing.
    if not causes:
        found = (_from_message(model, message) for message in messages)
        causes += {cause.nodes or cause.kind: cause for cause in found if cause}.values()
    blamed = {node for cause in causes for node in cause.nodes}
    if not any(cause.kind in ("float64", "wrong-cast", "size-in-floats") for cause in causes):
        causes += _from_refusals(model, [r for r in refused if r.node not in blamed])

    kinds = {cause.kind for cause in causes}
    if kinds & {"baked-batch", "zero-dimension", "size-not-a-multiple", "if-branches-differ"}:
        kinds |= {"output-shape", "empty-tensors"}  # These follow from those.
    causes += [cause for cause in known if cause.kind not in kinds]
    mendable = ("baked-batch", "output-shape") if any(fault.baked_batch for fault in faults) else ()
    return [replace(cause, mendable=True) if cause.kind in mendable else cause for cause in causes]


def from_shape_fault(fault: ShapeFault, specs: Sequence[TensorSpec], profile: Shapes) -> Cause:
    options = " ".join(f"--shape {shape_option(*e)}" for e in working_ranges(fault, specs, profile).items())
    hint = f"Try `{options}`." if options else ""
    return known_cause(fault.kind, [fault.node], fault.finding, hint)


def working_ranges(fault: ShapeFault, specs: Sequence[TensorSpec], profile: Shapes) -> dict[str, ShapeRange]:
    """The nearest ranges at which the graph works, for the inputs that need another."""

    def nearest(label: str, size: int) -> int:
        return fault.sizes.get(label) or size + -size % fault.multiples.get(label, 1)

    def rounded(spec: TensorSpec, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(nearest(spec.labels.get(axis, ""), size) for axis, size in enumerate(shape))

    touched = (spec for spec in specs if {*fault.multiples, *fault.sizes} & {*spec.labels.values()})
    return {spec.name: ShapeRange(*(rounded(spec, end) for end in profile[spec.name])) for spec in touched}


def _from_size_inputs(model: onnx.ModelProto, said: str, made_up: bool) -> list[Cause]:
    specs = size_inputs(model)
    floats = [spec.name for spec in specs if "float" in spec.type]
    if floats and re.search("shape.?tensor|graphShapeAnalyzer", said, re.IGNORECASE):
        return [known_cause("size-in-floats", floats, f"The floats in {', '.join(floats)} decide a shape.")]
    if (names := [spec.name for spec in specs]) and made_up:
        finding = f"The values of {', '.join(names)} decide a shape, and those that were tried do not fit."
        return [known_cause("size-not-given", names, finding)]
    return []


def _mendable(fault: Fault) -> Cause:
    return replace(known_cause(fault.kind, fault.nodes, fault.cause), mendable=True)


def _is_to_blame(fault: Fault, said: str, known: Sequence[Cause]) -> bool:
    """`fix` also rewrites what this TensorRT can live with."""
    if fault.kind == "baked-batch":  # It does no harm at one size, so `find_shape_fault` decides.
        return False
    if fault.kind in ("float64", "nms"):
        words = "double" if fault.kind == "float64" else "nms|suppression|data.dependent"
        return bool(re.search(words, said, re.IGNORECASE) or _named(fault.nodes, said))
    return bool(said) or any(cause.kind == "empty-tensors" for cause in known)


def _from_refusals(model: onnx.ModelProto, refused: Sequence[Refusal]) -> Iterator[Cause]:
    alike: dict[tuple[str, str], list[Cause]] = {}
    domains = {node.name: node.domain for node in all_nodes(model.graph)}
    for refusal in refused:
        # The parser's own layout, which is the one that the catalogue reads.
        reason = refusal.reason if ":" in refusal.reason else "UNSUPPORTED_NODE: false"
        text = f"In node 0 with name: {refusal.node} and operator: {refusal.operator} (parse): {reason}"
        nodes = [refusal.node] if refusal.node else []
        if domains.get(refusal.node) == "com.microsoft":
            finding = f"{refusal.operator} is one of ONNX Runtime's own operators."
            cause: Cause | None = known_cause("ort-only-operator", nodes, finding)
        elif refusal.operator in ("NonZero", "Unique", "Compress"):
            finding = f"The size of {refusal.operator}'s output is known only once it has run."
            cause = known_cause("size-depends-on-data", nodes, finding)
        else:
            cause = _from_message(model, text, nodes)
        if cause:
            alike.setdefault((cause.kind, cause.finding), []).append(cause)
    for first, *rest in alike.values():
        yield replace(first, nodes=tuple(node for cause in (first, *rest) for node in cause.nodes))


def _from_message(model: onnx.ModelProto, text: str, nodes: Sequence[str] = ()) -> Cause | None:
    finding = next((finding for finding in explain(text).findings if finding.severity == "error"), None)
    if finding is None:
        return None
    nodes = nodes or _named([node.name for node in all_nodes(model.graph)], text)
    return replace(known_cause(finding.kind, nodes, finding.cause), fix=finding.fix)


def _named(names: Iterable[str], text: str) -> list[str]:
    """TensorRT names a layer after its node, with an ending such as `_OutputLayer`."""
    found = [
        n for n in names if n and n in text and re.search(rf"(?<![\w/.]){re.escape(n)}(?![^\W_]|/)", text)
    ]
    return [name for name in found if not any(name != other and name in other for other in found)]
