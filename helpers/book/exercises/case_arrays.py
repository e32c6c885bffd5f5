"""Arrays for the exercises' cases."""

import ctypes
import math
from collections.abc import Callable, Sequence
from random import Random

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

FORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "plain float32": lambda array: array,
    "float64": lambda array: array.astype(np.float64),
    "float16": lambda array: array.astype(np.float16),
    "int32": lambda array: array.astype(np.int32),
    "a transposed view": lambda array: array.T.copy().T,
    "a transposed view of float64": lambda array: array.T.astype(np.float64, order="C").T,
    "a crop of wider rows": lambda array: np.insert(array, 0, 0, axis=-1)[..., 1:],
    "every second value of wider rows": lambda array: array.repeat(2, axis=-1)[..., ::2],
}
"""Ways to hold the same whole numbers in memory, starting from float32."""


def random_shape(random: Random, rank: int, largest: int) -> tuple[int, ...]:
    return tuple(random.randint(1, largest) for _ in range(rank))


def random_array(
    random: Random, shape: Sequence[int], values: Sequence[float], dtype: DTypeLike = np.float32
) -> np.ndarray:
    return np.array(random.choices(values, k=math.prod(shape)), dtype).reshape(shape)


def floats_in_memory(array: np.ndarray, count: int) -> np.ndarray:
    """What C would read as float32 at the array's address, whatever its type and strides."""
    address = array.ctypes.data
    count = min(count, (byte_bounds(array)[1] - address) // 4)
    return np.frombuffer(ctypes.string_at(address, 4 * count), np.float32)


def by(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))
