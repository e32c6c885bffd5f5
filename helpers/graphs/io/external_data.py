"""Weights that lie beside a model. One protobuf holds less than 2 GiB, so large ones go around it."""

import math
import mmap
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from helpers.graphs.io.nodes import all_graphs, model_nodes

LARGE_MODEL_BYTES = 2**30
# Shape inference reads small constants, so those always stay in the graph.
SMALL_WEIGHT_BYTES = 4096
# A model in memory can name any path. Only those that `read_weights` has vetted are ever opened.
_vetted_files: set[str] = set()


class _Extent(NamedTuple):
    file: str
    offset: int
    length: int


def weight_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    names = {_entries(tensor).get("location", "") for tensor in _external_tensors(model)}
    return [_beside(path, name) for name in sorted(names)]


def read_weights(model: onnx.ModelProto, path: Path, *, leave_large: bool) -> None:
    """Read in the external weights of the model from `path`. Raises ValueError or OSError if it cannot.

    With `leave_large`, a large model's weights stay on disk, and the graph points at them.
    """
    located = [(tensor, _locate(tensor, path)) for tensor in _external_tensors(model)]
    leave = leave_large and sum(extent.length for _, extent in located) >= LARGE_MODEL_BYTES
    outermost = {weight.name for weight in model.graph.initializer}
    for tensor, extent in located:
        if leave and extent.length >= SMALL_WEIGHT_BYTES and tensor.name in outermost:
            _vetted_files.add(extent.file)
            _point_at(tensor, extent)
        else:
            hold_weight(tensor, _mapped(extent))


def hold_weight(tensor: onnx.TensorProto, content: np.ndarray) -> None:
    tensor.raw_data = content.tobytes()
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def is_large(model: onnx.ModelProto) -> bool:
    weights = model.graph.initializer
    return any(map(_on_disk, weights)) or sum(map(_bytes, weights)) >= LARGE_MODEL_BYTES


def split_weights(model: onnx.ModelProto) -> tuple[bytes, dict[str, np.ndarray]]:
    """Serialize a model of any size: its graph, and by name the bytes of each weight that this leaves out.

    In the graph, such a weight's location is its name.
    """
    if not is_large(model):
        return model.SerializeToString(), {}
    outline, weights = onnx.ModelProto(), {}
    _copy_but(model, outline, "graph")
    _copy_but(model.graph, outline.graph, "initializer")
    for weight in model.graph.initializer:
        extent = _on_disk(weight)
        content = _mapped(extent) if extent else np.frombuffer(weight.raw_data, np.uint8)
        if extent or len(content) >= SMALL_WEIGHT_BYTES:
            weights[weight.name] = content
            stub = outline.graph.initializer.add(
                name=weight.name, data_type=weight.data_type, dims=weight.dims
            )
            _point_at(stub, _Extent(weight.name, 0, len(content)))
        else:
            outline.graph.initializer.add().CopyFrom(weight)
    return outline.SerializeToString(), weights


@contextmanager
def shedding_pages(weights: Iterable[np.ndarray]) -> Iterator[None]:
    """Hand back the pages of mapped weights as they are read, so that only the reader's copy takes memory."""
    owners = (getattr(content.base, "obj", None) for content in weights)
    maps = [owner for owner in owners if isinstance(owner, mmap.mmap) and hasattr(owner, "madvise")]
    finished = threading.Event()

    def shed() -> None:
        while maps and not finished.wait(0.1):
            for pages in maps:
                pages.madvise(mmap.MADV_DONTNEED)

    threading.Thread(target=shed, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _locate(tensor: onnx.TensorProto, model: Path) -> _Extent:
    entries = _entries(tensor)
    name = entries.get("location", "")
    file = _beside(model, name).resolve()
    leaves = Path(name).anchor or Path(os.path.normpath(name)).parts[:1] == ("..",)
    if leaves or not any(map(file.is_relative_to, _store(model))):
        raise ValueError(f"{name!r} leads out of the model's folder. Copy the weights beside the model.")
    if not file.is_file():
        raise ValueError(f"{name!r} is not beside it. Copy or download that file too.")
    size, offset = file.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", min(_bytes(tensor), size - offset)))
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"{name!r} was cut short: it ends before the weight {tensor.name!r} does.")
    return _Extent(str(file), offset, length)


def _beside(model: Path, name: str) -> Path:
    """A link to a model may have been made without one to its weights."""
    here = model.parent / name
    return here if os.path.lexists(here) else model.resolve().parent / name


def _store(model: Path) -> list[Path]:
    """The folders that a link may lead into. In Hugging Face's cache, a snapshot's files lie in `blobs`."""
    folder = model.parent.resolve()
    blobs = [parent.with_name("blobs") for parent in folder.parents if parent.name == "snapshots"]
    return [folder, model.resolve().parent, *blobs]


def _external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    tensors = [weight for graph in all_graphs(model.graph) for weight in graph.initializer]
    tensors += [tensor for node in model_nodes(model) for a in node.attribute for tensor in (a.t, *a.tensors)]
    return (tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _on_disk(tensor: onnx.TensorProto) -> _Extent | None:
    entries = _entries(tensor)
    if entries.get("location") not in _vetted_files:
        return None
    return _Extent(entries["location"], int(entries["offset"]), int(entries["length"]))


def _point_at(tensor: onnx.TensorProto, extent: _Extent) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.ClearField("external_data")
    for key, value in zip(("location", "offset", "length"), extent, strict=True):
        tensor.external_data.add(key=key, value=str(value))


def _mapped(extent: _Extent) -> np.ndarray:
    if not extent.length:
        return np.empty(0, np.uint8)
    lead = extent.offset % mmap.ALLOCATIONGRANULARITY
    with Path(extent.file).open("rb") as file:
        pages = mmap.mmap(
            file.fileno(), lead + extent.length, access=mmap.ACCESS_READ, offset=extent.offset - lead
        )
    return np.frombuffer(pages, np.uint8, offset=lead)


def _bytes(tensor: onnx.TensorProto) -> int:
    """An upper bound for types of under a byte. Asking for `raw_data` would copy it."""
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        return 0
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _copy_but(
    source: onnx.ModelProto | onnx.GraphProto, target: onnx.ModelProto | onnx.GraphProto, left_out: str
) -> None:
    fields = {field.name: value for field, value in source.ListFields() if field.name != left_out}
    target.MergeFrom(type(source)(**fields))
