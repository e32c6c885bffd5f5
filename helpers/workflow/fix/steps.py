"""Mending a model and holding the result against the original: the work of `trtlab fix`."""

import math
import shutil
import textwrap
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from helpers.base.display import listing
from helpers.base.files import StrPath, check_output_file, refuse_overwriting, replacing
from helpers.base.scratch import scratch_folder
from helpers.engines import ShapeRange
from helpers.errors import InputError
from helpers.graphs.io.loading import model_files, open_model
from helpers.graphs.io.tensor_specs import input_specs
from helpers.graphs.passes import Fault, mend
from helpers.workflow.fix.equivalence import Comparison, compare_models
from helpers.workflow.isolation import Worker
from helpers.workflow.preparation.request import AnyShapes, read_shapes
from helpers.workflow.preparation.samples import Arrays, named_arrays, read_arrays

TOLERANCE = 0.005
_WIDTH = 100


@dataclass
class Mending:
    """What `fix_model` found and did. Printing it gives the report."""

    model: str
    faults: list[Fault]
    comparison: Comparison | None = None
    written: list[str] = field(default_factory=list)

    @property
    def changes(self) -> list[str]:
        return [fault.change for fault in self.faults if fault.change]

    @property
    def passed(self) -> bool:
        sound = self.comparison is None or self.comparison.verdict in ("same", "no-reference")
        return sound and all(fault.change for fault in self.faults)

    def __str__(self) -> str:
        if not self.faults:
            return f"Nothing to mend: {self.model} has no fault that trtlab fix knows. No file was written."
        rows = []
        for fault in self.faults:
            rows += [("Found", fault.cause), ("Changed", fault.change), ("Beware", fault.caveat)]
        if self.comparison:
            rows.append(("Compared", self.comparison.message))
        lines = [
            textwrap.fill(
                text,
                _WIDTH,
                initial_indent=f"{label:10}",
                subsequent_indent=" " * 10,
                break_on_hyphens=False,
                break_long_words=False,
            )
            for label, text in rows
            if text
        ]
        wrote = f"Wrote {' and '.join(self.written)}." if self.written else "No file was written."
        ending = "Now give it to `trtlab check`." if self.passed else "The model is NOT MENDED in full."
        return "\n".join([*lines, "", f"{wrote} {ending}"])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return listing(str(self))


def fix_model(
    model: StrPath,
    output: StrPath,
    *,
    shapes: AnyShapes | None = None,
    inputs: Arrays | StrPath | None = None,
    tolerance: float = TOLERANCE,
) -> Mending:
    """Write a mended copy of an ONNX file, unless it has no known fault or the copy gives other results."""
    if not 0 <= tolerance < math.inf:
        raise InputError(f"The tolerance is a number from 0 up, such as 0.01, not {tolerance}.")
    sources, output = model_files(model), Path(output)
    weights = output.with_name(f"{output.name}.data") if len(sources) > 1 else None
    destinations = [output, weights] if weights else [output]
    for destination in destinations:
        refuse_overwriting(destination, *sources, None if isinstance(inputs, Mapping) else inputs)
        check_output_file(destination)
    ranges, arrays = read_shapes(shapes or {}), None if inputs is None else _read_inputs(model, inputs)
    mended, faults = _mend(model, ranges, arrays)
    result = Mending(str(model), faults)
    if not result.changes:
        return result
    output.parent.mkdir(parents=True, exist_ok=True)
    # The draft must be whole, and judged, before it takes the place of any file.
    with scratch_folder(output.absolute().parent) as folder, closing(Worker()) as worker:
        ir.save(mended, draft := folder / output.name, "protobuf", external_data=weights and weights.name)
        del mended
        result.comparison = compare_models(worker, Path(model), draft, faults, ranges, arrays, tolerance)
        worker.close()  # Windows cannot move a file that is open.
        if result.comparison.verdict != "different":
            drafted = [path for path in destinations if (folder / path.name).exists()]
            with ExitStack() as stack:
                for path in drafted:
                    shutil.move(folder / path.name, stack.enter_context(replacing(path)))
            result.written = list(map(str, drafted))
    return result


def _read_inputs(model: StrPath, inputs: Arrays | StrPath) -> Arrays:
    """A float64 model's data may be float32 already, as the mended model will take it."""
    specs = input_specs(open_model(model))
    arrays = inputs if isinstance(inputs, Mapping) else read_arrays(inputs)
    if not any(np.asarray(array).dtype == np.float64 for array in arrays.values()):
        specs = [replace(spec, type="float32") if spec.type == "float64" else spec for spec in specs]
    return named_arrays(specs, arrays)


def _mend(
    path: StrPath, shapes: Mapping[str, ShapeRange], inputs: Arrays | None
) -> tuple[ir.Model, list[Fault]]:
    working = {name: array.shape for name, array in (inputs or {}).items()}
    return mend(open_model(path), working | {name: shape.opt for name, shape in shapes.items()})
