"""A model's file, shapes and inputs as people give them, made into what a job needs."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from helpers.base.files import StrPath
from helpers.engines.shapes import ShapeRange, parse_shapes
from helpers.errors import InputError
from helpers.graphs.io.loading import open_model
from helpers.graphs.io.tensor_specs import TensorSpec, input_specs
from helpers.graphs.precision.conversion import check_precision
from helpers.workflow.preparation.samples import (
    Arrays,
    choose_shapes,
    in_batches,
    is_value_range,
    named_arrays,
    read_arrays,
)

AnyShapes = Mapping[str, Sequence[Sequence[int]] | str] | Sequence[str] | str
"""Ranges by name, or as `--shape` takes them: several in a list, or with spaces between them."""


@dataclass(frozen=True)
class Request:
    path: Path
    model: onnx.ModelProto
    specs: list[TensorSpec]
    given: dict[str, ShapeRange]
    profile: dict[str, ShapeRange]
    """The range of each dynamic input, and each range of values that was given."""
    guessed: list[str]
    batches: list[Arrays]
    """The user's inputs. Only for `int8` can there be more than one batch."""
    inputs_file: Path | None


def read_request(
    model: StrPath, precision: str, shapes: AnyShapes | None, inputs: Arrays | StrPath | None
) -> Request:
    check_precision(precision)
    if precision == "int8" and inputs is None:
        raise InputError("INT8 takes its scales from real data: give some with `--inputs FILE.npz`.")
    given, path = read_shapes(shapes or {}), Path(model).expanduser()
    graph = open_model(path)
    specs, batches, file = input_specs(graph), [], None
    if inputs is not None:
        if not isinstance(inputs, Mapping):
            inputs = read_arrays(file := Path(inputs).expanduser())
        arrays = named_arrays(specs, inputs)
        batches = in_batches(specs, given, arrays) if precision == "int8" else [arrays]
    ranges, guessed = choose_shapes(specs, given, batches[0] if batches else None)
    profile = {spec.name: ranges[spec.name] for spec in specs if spec.dynamic}
    profile |= {p.name: given[p.name] for p in specs if p.name in given and is_value_range(p, given[p.name])}
    return Request(path, graph, specs, given, profile, guessed, batches, file)


def read_shapes(shapes: AnyShapes) -> dict[str, ShapeRange]:
    try:
        if isinstance(shapes, str):
            return parse_shapes([word for word in shlex.split(shapes) if word != "--shape"])
        if not isinstance(shapes, Mapping):
            return parse_shapes(list(shapes))
        written = parse_shapes([f"{name}:{ends}" for name, ends in shapes.items() if isinstance(ends, str)])
        return {
            name: written.get(name) or ShapeRange(*(tuple(map(int, end)) for end in ends))
            for name, ends in shapes.items()
        }
    except (TypeError, ValueError) as error:
        raise InputError(f"{shapes!r} is not NAME:MIN:OPT:MAX, such as x:1x3:8x3:32x3.") from error
