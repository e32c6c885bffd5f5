"""The shapes and values to try a model on: the user's where given, and guesses for the rest."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import psutil
import torch

from helpers.base.files import StrPath, genuine_file
from helpers.engines import ShapeRange
from helpers.engines.profiles import Sizes, check_range, decoder_guess, given_sizes, settle
from helpers.errors import InputError
from helpers.graphs.io.tensor_specs import TensorSpec

Arrays = Mapping[str, np.ndarray]

_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
FEEDABLE_TYPES = {"bool", "bfloat16", "float16", "float32", "float64", *_INTEGERS}
_UNNAMED = "arr_0"  # What np.savez calls an array that was given no name.
_BYTES_A_VALUE = 24  # Values are drawn as 8 bytes each, and then copied to the process that runs them.


def read_arrays(path: StrPath) -> dict[str, np.ndarray]:
    expected = "a file of arrays from `np.savez(FILE, NAME=array, ...)` or `np.save`"
    with genuine_file(path, expected).open("rb") as file:
        try:
            stored = np.load(file)
            arrays = {_UNNAMED: stored} if isinstance(stored, np.ndarray) else dict(stored)
            return {name: array.astype(array.dtype.newbyteorder("="), "C") for name, array in arrays.items()}
        except Exception as error:  # zipfile, zlib, tokenize and NumPy each raise their own.
            raise InputError(f"{path} is damaged, or is not {expected}.") from error


def named_arrays(specs: Sequence[TensorSpec], arrays: Arrays) -> Arrays:
    """The arrays as the model takes them. One input needs no name, and float32 will do for bfloat16."""
    if len(specs) == 1 and list(arrays) == [_UNNAMED]:
        arrays = {specs[0].name: arrays[_UNNAMED]}
    named = {name: np.asarray(array) for name, array in arrays.items()}
    for name in (spec.name for spec in specs if spec.type == "bfloat16" and spec.name in named):
        if named[name].dtype.kind == "f":
            named[name] = named[name].astype("bfloat16")
        elif named[name].dtype == "V2":  # How NumPy saves a type that is not its own.
            named[name] = named[name].view("bfloat16")
    _check_arrays(specs, named)
    return named


def obstacle_to_running(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], made_up: bool) -> str:
    typed_outputs = [spec for spec in outputs if spec.type != "undefined"]
    for spec in (*inputs, *typed_outputs):
        if spec.type not in FEEDABLE_TYPES:
            return f"trtlab cannot run this model: {spec.name!r} has the type {spec.type}."
    for spec in inputs:
        if spec.shape is None and made_up:
            return f"Input {spec.name!r} declares no shape, so no values can be made up for it."
    return ""


def as_tensors(arrays: Arrays, device: torch.device | str = "cpu") -> dict[str, torch.Tensor]:
    return {
        name: torch.tensor(array.astype(np.float32), dtype=torch.bfloat16, device=device)
        if array.dtype.name == "bfloat16"
        else torch.tensor(array.copy(), device=device)
        for name, array in arrays.items()
    }


def is_value_range(spec: TensorSpec, ends: ShapeRange) -> bool:
    """Whether this is a range for the values of an input such as a size, whose own shape is fixed."""
    if spec.type not in _INTEGERS or spec.shape is None or spec.dynamic or len(spec.shape) > 1:
        return False
    return set(ends) != {spec.shape} and all(len(end) == (spec.shape or (1,))[0] for end in ends)


def choose_shapes(
    specs: Sequence[TensorSpec], shapes: Mapping[str, ShapeRange], arrays: Arrays | None
) -> tuple[dict[str, ShapeRange], list[str]]:
    """Return a range for each input, and the names of the dimensions whose size had to be guessed.

    Dimensions that share a name share a range, so one input's range often settles the others'.
    """
    if unknown := sorted(shapes.keys() - {spec.name for spec in specs}):
        raise InputError(f"The model has no input {unknown[0]!r}. Its inputs are {[p.name for p in specs]}.")
    sizes, exact = _checked_sizes(specs, shapes), {}
    if arrays is not None:
        _check_arrays(specs, arrays)
        exact = _checked_sizes(specs, {n: ShapeRange(a.shape, a.shape, a.shape) for n, a in arrays.items()})
    for_decoder = decoder_guess(specs)
    chosen, guessed = settle(specs, sizes, lambda *place: for_decoder(*place) or _guess(*place), exact)
    for name, array in (arrays or {}).items():
        low, _, high = chosen[name]
        if not all(a <= size <= b for a, size, b in zip(low, array.shape, high, strict=False)):
            raise InputError(f"The array {name!r} has the shape {array.shape}, outside {low} to {high}.")
    return chosen, guessed


def make_samples(
    specs: Sequence[TensorSpec], profile: Mapping[str, ShapeRange], arrays: Arrays | None = None
) -> list[Arrays]:
    """`arrays` as they are, then inputs at the OPT, MIN and MAX shapes wherever those are new.

    These are `arrays` tiled or cut to size, or else seeded values.
    """
    random = np.random.default_rng(0)
    shapes, _ = choose_shapes(specs, profile, None)
    by_value = {
        p.name: profile[p.name] for p in specs if p.name in profile and is_value_range(p, profile[p.name])
    }
    if sum(math.prod(ends.max) for ends in shapes.values()) * _BYTES_A_VALUE > psutil.virtual_memory().total:
        raise InputError("Inputs of the largest shapes are too large for this machine's memory.")

    def array(spec: TensorSpec, end: int) -> np.ndarray:
        shape, given = shapes[spec.name][end], arrays[spec.name] if arrays else None
        if spec.name in by_value:
            return np.array(by_value[spec.name][end], spec.type).reshape(shape)
        return _values(spec, shape, random) if given is None or not given.size else _fitted(given, shape)

    def identity(sample: Arrays) -> tuple[object, ...]:
        return tuple(sample[p.name].tobytes() if p.name in by_value else sample[p.name].shape for p in specs)

    for name, (low, _, high) in by_value.items() if arrays else ():
        if arrays and not np.all((low <= arrays[name]) & (arrays[name] <= high)):
            raise InputError(f"The array {name!r} holds {arrays[name].tolist()}, outside {low} to {high}.")
    samples = {identity(arrays): arrays} if arrays else {}
    for end in (1, 0, 2):
        sample = {spec.name: array(spec, end) for spec in specs}
        samples.setdefault(identity(sample), sample)
    return list(samples.values())


def in_batches(specs: Sequence[TensorSpec], shapes: Mapping[str, ShapeRange], arrays: Arrays) -> list[Arrays]:
    """Data for calibration may have more rows than one call takes. The first rows fill the last batch."""
    sizes = given_sizes(specs, shapes)
    limits: dict[str, int] = {}
    for spec in specs:
        if spec.shape and arrays[spec.name].ndim:
            limit = sizes.get(spec.labels[0], (0,))[-1] if 0 in spec.labels else int(spec.shape[0])
            limits |= {spec.name: limit} if 0 < limit < len(arrays[spec.name]) else {}
    count = max((math.ceil(len(arrays[name]) / limit) for name, limit in limits.items()), default=1)
    return [
        {**arrays, **{k: arrays[k].take(range(n * i, n * i + n), 0, mode="wrap") for k, n in limits.items()}}
        for i in range(count)
    ]


def _fitted(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for axis, size in enumerate(shape):
        array = array.take(np.arange(size), axis, mode="wrap")
    return array


def _values(spec: TensorSpec, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    values: np.ndarray
    if "float" in spec.type:
        values = random.random(shape)
    elif spec.type == "uint8":
        values = random.integers(256, size=shape)
    elif spec.type != "bool" and len(shape) < 2:  # Often a length, a size or a divisor.
        values = np.ones(shape)
    else:  # 0 and 1 are valid as token ids, segment ids and masks alike.
        values = random.integers(2, size=shape)
        values[(..., slice(1)) if shape else ()] = 1  # A mask that hides a whole row gives NaN.
    return np.asarray(values, dtype=spec.type)


def _guess(spec: TensorSpec, axis: int) -> tuple[int, ...]:
    size, shape = 32, spec.shape or ()
    if axis == 0 or "batch" in spec.labels[axis].lower():
        size = 1
    elif len(shape) == 4:
        size = 3 if axis == 1 and shape[3] not in (1, 3) else 224
    return size, size, size


def _checked_sizes(specs: Sequence[TensorSpec], shapes: Mapping[str, ShapeRange]) -> Sizes:
    sizes: Sizes = {}
    for spec in (spec for spec in specs if spec.name in shapes and spec.shape is not None):
        ends, declared = shapes[spec.name], spec.shape or ()
        for shape in () if is_value_range(spec, ends) else ends:
            fixed = zip(declared, shape, strict=False)
            if len(shape) != len(declared) or any(isinstance(d, int) and d != n for d, n in fixed):
                raise InputError(f"Input {spec.name!r} is {spec.shape_text}, which {shape} does not fit.")
        check_range(spec.name, (-1,) * len(ends.max), ends)
        for axis, label in spec.labels.items():
            if sizes.setdefault(label, size := tuple(end[axis] for end in ends)) != size:
                raise InputError(f"The inputs share the dimension {label!r}, but differ in its size.")
    return sizes


def _check_arrays(specs: Sequence[TensorSpec], arrays: Arrays) -> None:
    names = sorted(spec.name for spec in specs)
    if list(arrays) == [_UNNAMED] != names:
        raise InputError(f"The model's inputs are {names}. Name each: `np.savez(FILE, NAME=array, ...)`.")
    if sorted(arrays) != names:
        raise InputError(f"The model's inputs are {names}, but the arrays are named {sorted(arrays)}.")
    for spec in specs:
        if arrays[spec.name].dtype.name != spec.type:
            raise InputError(f"Input {spec.name!r} must be {spec.type}, not {arrays[spec.name].dtype}.")
