"""Exercises of lesson 01."""

from random import Random

import numpy as np

from helpers.book.exercises.case_arrays import random_array, random_shape
from helpers.book.exercises.exercise import Case, Exercise


def driver_can_run(driver_cuda: str, built_for: str) -> bool:
    return int(driver_cuda.split(".")[0]) >= int(built_for.split(".")[0])


def _compares_minors(driver_cuda: str, built_for: str) -> bool:
    return float(driver_cuda) >= float(built_for)


def _wants_the_same_major(driver_cuda: str, built_for: str) -> bool:
    return driver_cuda.split(".")[0] == built_for.split(".")[0]


def _compares_majors_as_text(driver_cuda: str, built_for: str) -> bool:
    return driver_cuda.split(".")[0] >= built_for.split(".")[0]


def _fresh_versions(random: Random, size: int) -> Case:
    driver = random.randint(11, 10 + 3 * size)  # The rule is different before CUDA 11.
    library = driver + random.choice([-3, -1, 0, 0, 1, 1, 2])
    return Case((f"{driver}.{random.randint(0, 9)}", f"{library}.{random.randint(0, 9)}"))


def is_proof(result: np.ndarray, expected: np.ndarray) -> bool:
    return result.shape == expected.shape and bool(np.all(np.abs(result - expected) <= 0.05))


def _demands_equality(result: np.ndarray, expected: np.ndarray) -> bool:
    return np.array_equal(result, expected)


def _lets_numpy_broadcast(result: np.ndarray, expected: np.ndarray) -> bool:
    return bool(np.all(np.abs(result - expected) <= 0.05))


def _looks_for_a_large_error(result: np.ndarray, expected: np.ndarray) -> bool:
    return result.shape == expected.shape and not np.any(np.abs(result - expected) > 0.05)


def _forgets_the_sign(result: np.ndarray, expected: np.ndarray) -> bool:
    return result.shape == expected.shape and bool(np.all(result - expected <= 0.05))


def _leaves_out_the_limit(result: np.ndarray, expected: np.ndarray) -> bool:
    return result.shape == expected.shape and bool(np.all(np.abs(result - expected) < 0.05))


def _averages_the_errors(result: np.ndarray, expected: np.ndarray) -> bool:
    return result.shape == expected.shape and bool(np.abs(result - expected).mean() <= 0.05)


def _adds_up_the_errors(result: np.ndarray, expected: np.ndarray) -> bool:
    return result.shape == expected.shape and bool(np.abs(result - expected).sum() <= 0.05)


_SUMS = np.array([[0.0, 12.0], [20.0, 24.0]])
_RESULTS = {
    "the same": (_SUMS, True),
    "every value off by 0.049": (_SUMS + np.array([[1, -1], [-1, 1]]) * 0.049, True),
    "0.05 in place of 0": (_SUMS + np.array([[0.05, 0], [0, 0]]), True),
    "all zeros, never written": (np.zeros((2, 2)), False),
    "one value 0.051 too high": (_SUMS + np.array([[0, 0], [0, 0.051]]), False),
    "one value 0.051 too low": (_SUMS - np.array([[0, 0.051], [0, 0]]), False),
    "the right values in another order": (_SUMS.T, False),
    "the right values, shaped 1×2×2": (_SUMS[None], False),
    "one NaN": (_SUMS + np.array([[0, np.nan], [0, 0]]), False),
    "an empty batch, 0×2×2": (np.zeros((0, 2, 2)), False),
}


def _fresh_result(random: Random, size: int) -> Case:
    shape = random_shape(random, 1 + size // 2, 2 + size // 3)
    expected = random_array(random, shape, range(-20, 21), float)
    result = expected + random_array(random, shape, [0, 0, 0.01, -0.03, 0.049, -0.049], float)
    fault = random.choice(["none", "none", "value", "shape"])
    if fault == "value":
        place = random.randrange(result.size)
        result.flat[place] = expected.flat[place] + random.choice([0.051, -0.051, -0.3, 2, np.nan, np.inf])
    elif fault == "shape":
        expected[:] = result[:] = expected[0]  # With rows all alike, only the shapes can tell.
        others = [result[:1], result[:0], result[..., None], result.T, np.concatenate([result, result])]
        result = random.choice(others)
    return Case((result, expected))


def folder_that_wins(name: str, search_path: list[str], files: dict[str, list[str]]) -> str | None:
    for folder in search_path:
        if name in files.get(folder, []):
            return folder
    return None


def _takes_the_last(name: str, search_path: list[str], files: dict[str, list[str]]) -> str | None:
    return folder_that_wins(name, search_path[::-1], files)


def _searches_everywhere(name: str, search_path: list[str], files: dict[str, list[str]]) -> str | None:
    return folder_that_wins(name, list(files), files)


def _takes_any_release(name: str, search_path: list[str], files: dict[str, list[str]]) -> str | None:
    stems = {folder: [file.split(".")[0] for file in names] for folder, names in files.items()}
    return folder_that_wins(name.split(".")[0], search_path, stems)


def _trusts_every_folder(name: str, search_path: list[str], files: dict[str, list[str]]) -> str | None:
    return next((folder for folder in search_path if name in files[folder]), None)


_SEARCH_PATH = ["/opt/cuda-12/lib64", "/opt/deleted", "/opt/cudnn/lib", "/opt/cuda-13/lib64"]
_FILES = {
    "/opt/cuda-13/lib64": ["libcudart.so.13", "libcudnn.so.9"],
    "/opt/cuda-12/lib64": ["libcudart.so.12"],
    "/opt/cudnn/lib": ["libcudnn.so.9"],
    "/opt/TensorRT/lib": ["libnvinfer.so.10"],
}
_WINNERS = {
    "libcudart.so.12": "/opt/cuda-12/lib64",
    "libcudnn.so.9": "/opt/cudnn/lib",
    "libcudart.so.13": "/opt/cuda-13/lib64",
    "libcudart.so.11": None,
    "libcudnn.so": None,
    "libnvinfer.so.10": None,
}


def _fresh_folders(random: Random, size: int) -> Case:
    folders = random.sample(["/lib", "/opt", "/usr/lib", "/opt/cuda", "/opt/trt", "/env/lib"], size + 1)
    names = random.sample(["libcudnn.so", "libcudnn.so.8", "libcudnn.so.9", "libcublas.so.13"], 3)
    files = {folder: random.sample(names, random.randint(1, 2)) for folder in random.sample(folders, size)}
    return Case((random.choice(names), random.sample(folders, random.randint(size - 1, size + 1)), files))


EXERCISES = [
    Exercise(
        name="01-driver",
        solution=driver_can_run,
        returns="True or False",
        cases=[
            Case(("13.0", "13.0"), True),
            Case(("13.0", "12.6"), True),
            Case(("12.4", "12.9"), True),
            Case(("12.9", "13.0"), False),
            Case(("12.4", "9.2"), True),
        ],
        fresh_case=_fresh_versions,
        mistakes={
            _compares_minors: "Within one major release, the minor number does not matter. Drop it.",
            _wants_the_same_major: "A newer driver still runs what was built for an older CUDA.",
            _compares_majors_as_text: 'As text, "9" comes after "12". Compare numbers.',
        },
        hint="Take the number before each dot. The driver's must be at least the library's.",
    ),
    Exercise(
        name="01-proof",
        solution=is_proof,
        returns="True or False",
        cases=[Case((result.copy(), _SUMS), verdict, label) for label, (result, verdict) in _RESULTS.items()],
        fresh_case=_fresh_result,
        fresh_count=200,
        mistakes={
            _demands_equality: "Two correct libraries round differently. Allow each value 0.05.",
            _lets_numpy_broadcast: "NumPy broadcasts, and `all` of nothing is true. Compare the shapes.",
            _looks_for_a_large_error: "Any comparison with NaN is false. Ask whether all errors are small.",
            _forgets_the_sign: "A result can be too low as well. Take the absolute difference.",
            _leaves_out_the_limit: "Nearly. An error of exactly 0.05 is still within 0.05: use `<=`.",
            _averages_the_errors: "A mean hides one bad value among good ones. Compare each value with 0.05.",
            _adds_up_the_errors: "Small errors add up in a large output. Compare each with 0.05 by itself.",
        },
        hint="The shapes must be equal, and every absolute difference at most 0.05.",
    ),
    Exercise(
        name="01-loader",
        solution=folder_that_wins,
        returns="a folder's name, or None",
        cases=[Case((name, _SEARCH_PATH, _FILES), folder, name) for name, folder in _WINNERS.items()],
        fresh_case=_fresh_folders,
        mistakes={
            _takes_the_last: "The loader stops at the first folder that has the file.",
            _searches_everywhere: "The loader sees only the folders on the search path, in that order.",
            _takes_any_release: "The number is part of the name: libcudart.so.12 is not libcudart.so.13.",
            _trusts_every_folder: "A folder on the path may not exist. The loader skips it.",
        },
        hint="Walk `search_path` in order, and return the first folder that lists exactly this name.",
    ),
]
