"""However a file is damaged, reading it succeeds or raises an InputError."""

import io
from contextlib import suppress

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.errors import InputError
from helpers.workflow.preparation.input_arrays import read_arrays
from helpers.workflow.preparation.request import read_request
from helpers.workflow.preparation.samples import make_samples

MODEL = onnx.parser.parse_model(
    """<ir_version: 9, opset_import: ["": 18]>
    g (float[n, 3] x) => (float[n, 3] y) <float[3] w = {1, 2, 3}> { y = Add(x, w) }"""
).SerializeToString()
ROWS = np.arange(60, dtype="f").reshape(20, 3)
places = st.floats(0, 1, exclude_max=True)
damage = st.tuples(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3), st.none() | places)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def damaged(content, how):
    changes, cut = how
    content = bytearray(content)
    for place, byte in changes:
        content[int(place * len(content))] = byte
    return content if cut is None else content[: int(cut * len(content))]


def saved(writer):
    stream = io.BytesIO()
    writer(stream, ROWS)
    return stream.getvalue()


def prepare(folder, model, arrays):
    (folder / "model.onnx").write_bytes(model)
    (folder / "arrays").write_bytes(arrays or b"")
    with suppress(InputError):
        request = read_request(folder / "model.onnx", inputs=arrays and folder / "arrays")
        if all(spec.type == "float32" for spec in request.inputs):
            make_samples(request.inputs, request.profile, *request.batches)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


@seeded
@given(how=damage)
def test_a_damaged_model(folder, how):
    prepare(folder, damaged(MODEL, how), None)


@pytest.mark.filterwarnings("ignore")  # NumPy warns of headers that look old.
@seeded
@given(how=damage, writer=st.sampled_from([np.save, np.savez, np.savez_compressed]))
def test_damaged_arrays(folder, how, writer):
    prepare(folder, MODEL, bytes(damaged(saved(writer), how)) or None)


def test_damage_inside_compressed_data_gets_one_line(tmp_path):
    (tmp_path / "x.npz").write_bytes(damaged(saved(np.savez_compressed), ([(0.2, 255), (0.21, 255)], None)))
    with pytest.raises(InputError, match=r"^.*x\.npz is damaged.*$"):
        read_arrays(tmp_path / "x.npz")


def test_byte_order_and_layout_change_nothing(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.asfortranarray(ROWS.astype(">f4")))
    array = read_arrays(tmp_path / "x.npz")["x"]
    assert (array.dtype, array.tobytes("A")) == (ROWS.dtype, ROWS.tobytes())
