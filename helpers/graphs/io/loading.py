"""Reading an ONNX file."""

import copy
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped, unused-ignore]

from helpers.base.files import StrPath, first_bytes, genuine_file
from helpers.errors import InputError
from helpers.graphs.io.external_data import read_weights, weight_files
from helpers.graphs.io.nodes import name_nodes

Model = onnx.ModelProto | StrPath

PLAN_SIGNATURES = (b"ftrt", b"ptrt", b"vtrt")
_PROSE = ("doc_string", "metadata_props", "producer_name", "producer_version")
_MISTAKEN_FILES = {
    (b"PK\x03\x04", b"\x80\x02"): "a PyTorch checkpoint, or an archive. Lesson 04 shows how to export one",
    PLAN_SIGNATURES: "a TensorRT plan. Give the ONNX file that it was built from",
}


def load_model(model: Model) -> onnx.ModelProto:
    """Read a file with its external weights. A model that is already loaded is returned as it is."""
    return model if isinstance(model, onnx.ModelProto) else _read(model, leave_large=False)


def open_model(model: Model) -> onnx.ModelProto:
    """`load_model` for building and running: nodes get names, and a large model's weights stay on disk.

    Serialize the result with `split_weights`.
    """
    if not isinstance(model, onnx.ModelProto):
        opened = _read(model, leave_large=True)
    elif all(node.name for node in model.graph.node):
        return model
    else:
        opened = copy.deepcopy(model)
    name_nodes(opened)
    return opened


def model_files(path: StrPath) -> list[Path]:
    """The file, and those that hold its external weights."""
    return [Path(path), *weight_files(_read_graph(path), Path(path))]


def opset_version(model: onnx.ModelProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)


def _read(path: StrPath, *, leave_large: bool) -> onnx.ModelProto:
    loaded = _read_graph(path)
    try:
        read_weights(loaded, Path(path), leave_large=leave_large)
    except (ValueError, OSError) as error:
        raise InputError(
            f"{path} keeps its weights in another file, which cannot be read: {error}"
        ) from error
    return loaded


def _read_graph(path: StrPath) -> onnx.ModelProto:
    file = genuine_file(path, "an ONNX model")
    start = first_bytes(file)
    for signatures, kind in _MISTAKEN_FILES.items():
        if start.startswith(signatures):
            raise InputError(f"{file} is not an ONNX model: it is {kind}.")
    try:
        loaded = onnx.load(file, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{file} is not an ONNX model, or it was cut short.") from error
    if not loaded.graph.output:
        raise InputError(f"{file} is not an ONNX model: it holds no graph.")
    if _holds_broken_text(loaded):
        raise InputError(f"{file} is damaged: a name in it is not text. Copy or download it again.")
    return loaded


def _holds_broken_text(message: Message) -> bool:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    for field in message.DESCRIPTOR.fields:
        if field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE) or field.name in _PROSE:
            continue
        value = getattr(message, field.name)
        if isinstance(value, str | bytes | Message):
            value = [value] if message.HasField(field.name) else []
        if any(isinstance(v, bytes) or (isinstance(v, Message) and _holds_broken_text(v)) for v in value):
            return True
    return False
