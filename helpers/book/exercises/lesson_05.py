"""Lesson 05: sessions that stay where they were put, and C's rules of size and ownership."""

import ctypes
from random import Random
from types import SimpleNamespace
from typing import Any

import numpy as np

from helpers.book.exercises.case_arrays import FORMS, floats_in_memory, random_array, random_shape
from helpers.book.exercises.exercise import Answer, Case, Exercise, Facts


def require_provider(session: Any, provider: str) -> None:
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"Asked for {provider}, but got {session.get_providers()}.")


def _accepts_any_position(session: Any, provider: str) -> None:
    if provider not in session.get_providers():
        raise RuntimeError


def _wants_it_alone(session: Any, provider: str) -> None:
    if session.get_providers() != [provider]:
        raise RuntimeError


def _returns_a_verdict(session: Any, provider: str) -> bool:
    return session.get_providers()[0] == provider


def _try_providers(answer: Answer, listed: list[str], wanted: str) -> str:
    session = SimpleNamespace(get_providers=lambda: [f"{name}ExecutionProvider" for name in listed])
    try:
        answer(session, f"{wanted}ExecutionProvider")
    except NotImplementedError:  # A RuntimeError too, but it means that the stub is untouched.
        raise
    except RuntimeError:
        return "raises"
    return "returns"


def _providers(wanted: str, listed: list[str], expected: Any = ...) -> Case:
    return Case((listed, wanted), expected, f"{wanted} wanted, [{', '.join(listed)}] listed")


def _fresh_providers(random: Random, size: int) -> Case:
    others = ["CUDA", "Tensorrt", "OpenVINO", "CoreML"]
    listed = random.sample(others, random.randint(size // 2, size))
    listed.insert(random.choice([0, len(listed), len(listed)]), "CPU")
    return _providers(random.choice([listed[0], random.choice([*others, "CPU"])]), listed)


def tensor_arguments(array: np.ndarray) -> tuple[np.ndarray, int, tuple[int, ...]]:
    data = np.ascontiguousarray(array, dtype=np.float32)
    return data, data.nbytes, data.shape


def _counts_elements(array: np.ndarray) -> tuple[np.ndarray, int, tuple[int, ...]]:
    return np.ascontiguousarray(array, dtype=np.float32), array.size, array.shape


def _keeps_the_strides(array: np.ndarray) -> tuple[np.ndarray, int, tuple[int, ...]]:
    return array.astype(np.float32), 4 * array.size, array.shape


def _keeps_the_type(array: np.ndarray) -> tuple[np.ndarray, int, tuple[int, ...]]:
    return np.ascontiguousarray(array), array.nbytes, array.shape


def _try_tensor_arguments(answer: Answer, values: np.ndarray, form: str) -> list[Any]:
    data, size, shape = answer(FORMS[form](values))
    return [floats_in_memory(data, values.size), size, tuple(shape)]


def _held_as(form: str, values: np.ndarray) -> Case:
    expected = [values.ravel(), 4 * values.size, values.shape]
    return Case((values.astype(np.float32), form), expected, f"{values.tolist()} as {form}")


def _fresh_array(random: Random, size: int) -> Case:
    shape = random_shape(random, random.randint(1, 2 + size // 3), 2 + size // 2)
    return _held_as(random.choice(list(FORMS)), random_array(random, shape, range(-9, 10), int))


def copy_floats(address: int, shape: tuple[int, ...]) -> np.ndarray:
    pointer = ctypes.cast(address, ctypes.POINTER(ctypes.c_float))
    return np.ctypeslib.as_array(pointer, shape).copy()


def _keeps_a_view(address: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), shape)


def _stays_flat(address: int, shape: tuple[int, ...]) -> np.ndarray:
    return copy_floats(address, shape).ravel()


def _try_copy(answer: Answer, values: np.ndarray) -> Facts:
    memory = np.zeros(4096, np.float32)  # With room to spare, for an answer that reads too far.
    memory[: values.size] = values.ravel()
    result = answer(memory.ctypes.data, values.shape)
    at_once = np.asarray(result).tolist()
    memory[:] = -1
    return Facts({"at once": at_once, "after the memory is reused": np.asarray(result).tolist()})


def _at_an_address(values: np.ndarray) -> Case:
    expected = Facts({"at once": values, "after the memory is reused": values})
    return Case((values,), expected, f"shape {values.shape}")


def _fresh_memory(random: Random, size: int) -> Case:
    shape = random_shape(random, random.randint(1, size), 3)
    return _at_an_address(random_array(random, shape, range(20)) / 2)


EXERCISES = [
    Exercise(
        name="05-require-provider",
        solution=require_provider,
        returns="nothing",
        trial=_try_providers,
        cases=[
            _providers("CUDA", ["CUDA", "CPU"], "returns"),
            _providers("CUDA", ["CPU"], "raises"),
            _providers("CUDA", ["CPU", "CUDA"], "raises"),
            _providers("CPU", ["CPU"], "returns"),
        ],
        fresh_case=_fresh_providers,
        mistakes={
            _accepts_any_position: "The list is in order of priority. A CPU in front takes the nodes first.",
            _wants_it_alone: "A healthy CUDA session lists the CPU too, for the nodes that CUDA lacks.",
            _returns_a_verdict: "Nothing was raised. A caller can forget to look at a returned value.",
        },
        hint="Compare the first entry of `session.get_providers()` with `provider`, and raise RuntimeError.",
    ),
    Exercise(
        name="05-tensor-arguments",
        solution=tensor_arguments,
        returns="three things: an array, a size and a shape",
        trial=_try_tensor_arguments,
        cases=[
            _held_as(form, np.array([[1, 2, 3], [4, 5, 6]]))
            for form in ("plain float32", "a transposed view", "float64")
        ],
        fresh_case=_fresh_array,
        mistakes={
            _counts_elements: "C wants the size in bytes. Only C++'s CreateTensor<float> counts elements.",
            _keeps_the_strides: "A transposed array keeps its old order in memory, and C ignores strides.",
            _keeps_the_type: "C was told that these are float32 values, and reads a float64 as two of them.",
        },
        hint="Make one contiguous float32 array with `np.ascontiguousarray`, and take all three from it.",
    ),
    Exercise(
        name="05-copy-floats",
        solution=copy_floats,
        returns="an array of the given shape",
        trial=_try_copy,
        cases=[_at_an_address(np.array([[1.0, 2.0], [3.0, 4.0]]))],
        fresh_case=_fresh_memory,
        mistakes={
            _keeps_a_view: "Your array still points at ORT's memory, which the next run will reuse. Copy it.",
            _stays_flat: "The values are right. Now give them the tensor's shape.",
        },
        hint="Cast the address to POINTER(c_float), wrap it with `np.ctypeslib.as_array`, and copy.",
    ),
]
