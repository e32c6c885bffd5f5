"""`.engine` files. Each is a plain plan, with a JSON sidecar file that says how it was built.

TensorRT checks only a plan's header, and an altered body can crash it. The sidecar holds a checksum.
"""

import hashlib
import json
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from helpers.base.files import StrPath, genuine_file, parse_json, replacing
from helpers.engines.library import plan_target
from helpers.engines.shape_ranges import Shapes, parse_shapes, shape_option
from helpers.errors import InputError

_FORMAT_VERSION = 1
_OUR_METADATA = "trtlab."


class BuildOptions(NamedTuple):
    model: StrPath
    precision: str
    shapes: Shapes
    keep_fp32: Sequence[str] = ()
    inputs: StrPath | None = None

    def command(self, output: StrPath | None = None, criteria: Mapping[str, Sequence[str]] = {}) -> str:
        flags: dict[str, Sequence[StrPath]] = {
            "--precision": [self.precision],
            "--shape": [shape_option(*entry) for entry in self.shapes.items()],
            "--keep-fp32": self.keep_fp32,
            "--inputs": [self.inputs] if self.inputs else ["FILE.npz"] * (self.precision == "int8"),
            **criteria,
            "-o": [output] if output else [],
        }
        return shell_command("build", self.model, flags)


class Sidecar(BaseModel):
    format_version: int
    sha256: str
    size: int
    target: str
    model: str
    """From the plan's folder, so that both can move together."""
    precision: str
    shapes: list[str]
    keep_fp32: list[str] = []
    inputs: str = ""
    """The file that the build read its inputs from, as `model` is written. Empty if there was none."""
    metadata: dict[str, str] = {}
    """Our entries in the model's `metadata_props`, which TensorRT drops."""


def sidecar_path(plan: StrPath) -> Path:
    return Path(f"{plan}.trtlab.json")


def write_plan(path: StrPath, plan: bytes, options: BuildOptions) -> None:
    """Write a plan and its sidecar."""
    import onnx  # Running a plan has no use for it.

    model, precision, shapes, keep_fp32, inputs = options
    props = onnx.load(model, format="protobuf", load_external_data=False).metadata_props
    sidecar = Sidecar(
        format_version=_FORMAT_VERSION,
        sha256=hashlib.sha256(plan).hexdigest(),
        size=len(plan),
        target=plan_target(),
        model=_seen_from(path, model),
        precision=precision,
        shapes=[shape_option(*entry) for entry in shapes.items()],
        keep_fp32=list(keep_fp32),
        inputs=_seen_from(path, inputs) if inputs else "",
        metadata={p.key: str(p.value) for p in props if str(p.key).startswith(_OUR_METADATA)},
    )
    # Both are written out before either takes its name.
    with replacing(path) as plan_scratch:
        plan_scratch.write_bytes(plan)
        with replacing(sidecar_path(path)) as sidecar_scratch:
            sidecar_scratch.write_text(json.dumps(sidecar.model_dump()))


def read_plan(path: StrPath) -> bytes:
    """Refuse a plan that does not match its sidecar. A plan with no sidecar is taken as it is."""
    sidecar = read_sidecar(path)
    try:
        plan = genuine_file(path, "a TensorRT plan").read_bytes()
    except InputError as error:
        raise InputError(f"{error} {rebuild_advice(path)}") from error
    if sidecar is None:
        return without_metadata(plan)
    if hashlib.sha256(plan).hexdigest() != sidecar.sha256:
        shorter = f": it has {len(plan):,} of its {sidecar.size:,} bytes" if len(plan) < sidecar.size else ""
        raise InputError(
            f"{path} was cut or changed after it was built{shorter}. "
            f"If you put another plan in its place, delete {sidecar_path(path)}. {rebuild_advice(path)}"
        )
    if sidecar.target != (here := plan_target()):
        raise InputError(f"{path} was built for {sidecar.target}, and this is {here}. {rebuild_advice(path)}")
    return plan


def read_sidecar(plan: StrPath) -> Sidecar | None:
    file = sidecar_path(plan)
    if not file.exists():
        return None
    try:
        fields = parse_json(file.read_bytes())
        if (version := fields["format_version"]) != _FORMAT_VERSION:
            raise InputError(f"{file} has format version {version!r}. Upgrade trtlab to read it.")
        return Sidecar.model_validate(fields)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{file} is damaged, so {plan} cannot be checked. Build the plan again, or delete that sidecar."
        ) from error


def without_metadata(content: bytes) -> bytes:
    """Ultralytics' exporter puts a JSON object in front of the plan, and its length in front of that."""
    end = 4 + int.from_bytes(content[:4], "little")
    has_header = end < len(content) and content[4:5] == b"{" and content[end - 1 : end] == b"}"
    return content[end:] if has_header else content


def rebuild_advice(path: StrPath) -> str:
    if sidecar := read_sidecar(path):
        folder = Path(path).parent.resolve()
        model, inputs = (name and os.path.normpath(folder / name) for name in (sidecar.model, sidecar.inputs))
        shapes = parse_shapes(sidecar.shapes)
        command = BuildOptions(model, sidecar.precision, shapes, sidecar.keep_fp32, inputs).command(path)
    else:
        command = shell_command("build", "MODEL.onnx", {"-o": [path]})
    return f"Build it here with: {command}"


def shell_command(verb: str, model: StrPath, options: Mapping[str, Sequence[StrPath]]) -> str:
    words = ["trtlab", verb, _not_a_flag(model)]
    for flag, values in options.items():
        for value in map(str, values):
            is_file = flag in ("-o", "--inputs")
            words += [flag, _not_a_flag(value)] if is_file or value[:1] != "-" else [f"{flag}={value}"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _seen_from(plan: StrPath, file: StrPath) -> str:
    # In a store of links, only the link lies beside the model's weights.
    source = Path(file).parent.resolve() / Path(file).name
    with suppress(ValueError):  # No relative path leads to another drive.
        source = Path(os.path.relpath(source, Path(plan).parent.resolve()))
    return source.as_posix()


def _not_a_flag(path: StrPath) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
