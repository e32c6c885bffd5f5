"""Lesson 12: three small guards against the errors that come back most often."""

import os
from random import Random
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from helpers.book.exercises.case_arrays import random_array, random_shape
from helpers.book.exercises.exercise import Answer, Case, Exercise
from helpers.sessions import create_session


def make_feed(session: ort.InferenceSession, array: np.ndarray) -> dict[str, np.ndarray]:
    types = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int64)": np.int64}
    (wanted,) = session.get_inputs()
    return {wanted.name: array.astype(types[wanted.type])}


def _try_make_feed(answer: Answer, name: str, kind: str, array: np.ndarray) -> dict[str, Any]:
    tensor = f"{kind}{list(array.shape)}"
    graph = f"g ({tensor} {name}) => ({tensor} y) {{ y = Identity({name}) }}"
    session = create_session(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}'))
    return {key: (value.dtype.name, value) for key, value in answer(session, array).items()}


def _feed(name: str, kind: str, array: np.ndarray) -> Case:
    expected = {name: ("float32" if kind == "float" else kind, array)}
    return Case((name, kind, array), expected, f"{array.dtype} {array.tolist()} for {name}, a tensor({kind})")


def _fresh_feed(random: Random, size: int) -> Case:
    dtype = random.choice(["float64", "float32", "int32", "uint8"])
    array = random_array(random, random_shape(random, 1 + size // 3, 3), range(100), dtype)
    name = random.choice(["x", "input", "image", "pixels", "tokens", "input_ids"])
    return _feed(name, random.choice(["float", "float16", "int64"]), array)


def standard_in_effect(command: str) -> int | None:
    flags = [word for word in command.split() if word.startswith("-std=")]
    return int(flags[-1].partition("++")[2]) if flags else None


_STANDARDS = {
    "c++ -O2 -std=c++17 -c main.cpp": 17,
    "c++ -std=c++14 -O2 -std=gnu++11 -c main.cpp": 11,
    "c++ -std=gnu++11 -std=c++14 -c main.cpp": 14,
    "c++ -std=c++17 -std=c++11 -c main.cpp": 11,
    "c++ -O2 -c main.cpp": None,
}


def _takes_the_first(command: str) -> int | None:
    return standard_in_effect(" ".join(reversed(command.split())))


def _takes_the_newest(command: str) -> int | None:
    return max(filter(None, map(standard_in_effect, command.split())), default=None)


def _overlooks_gnu(command: str) -> int | None:
    return standard_in_effect(command.replace("-std=gnu", ""))


def _fresh_command(random: Random, size: int) -> Case:
    others = ["-O2", "-g", "-Wall", "-fPIC", "-lstdc++", "-I/usr/include/c++/13", "-DLEVEL=20", "-o main.o"]
    standards = [f"-std={dialect}++{year}" for dialect in ("c", "gnu") for year in (98, 11, 14, 17, 20, 23)]
    words = ["main.cpp", *random.sample(others, size - 1), *random.sample(standards, random.randint(0, size))]
    random.shuffle(words)
    command = " ".join([random.choice(["c++", "g++", "g++-13"]), *words])
    return Case((command,), label=command)


def search_first(folder: str, current: str | None) -> str:
    return folder + os.pathsep + current if current else folder


def _fresh_search_path(random: Random, size: int) -> Case:
    folders = ["/lib", "/opt/trt", "/opt/trt/lib", "/opt/cuda/lib64", "/usr/lib", "/home/my libs", "/env/lib"]
    folder, *current = random.sample(folders, 1 + random.randint(0, size))
    return Case((folder, os.pathsep.join(current) or random.choice(["", None])))


EXERCISES = [
    Exercise(
        name="12-make-feed",
        solution=make_feed,
        returns="a dictionary from the input's name to an array",
        trial=_try_make_feed,
        cases=[
            _feed(name, kind, np.array([1.0, 2.0]))
            for name, kind in [("image", "float"), ("pixels", "float16"), ("tokens", "int64")]
        ],
        fresh_case=_fresh_feed,
        fresh_count=24,
        mistakes={
            lambda session, array: {session.get_inputs()[0].name: array}: (
                "The name is right, but the array is still float64. Cast it."
            ),
            lambda session, array: {session.get_inputs()[0].name: array.astype(np.float32)}: (
                "Not every model takes float32. Choose the type from the input's `type`."
            ),
            lambda session, array: {
                entry.name: array.astype(entry.type[7:-1]) for entry in session.get_inputs()
            }: "To NumPy, `float` means float64. To ONNX it means float32.",
        },
        hint="`session.get_inputs()[0]` has a `name`, and a `type` such as 'tensor(float)'.",
    ),
    Exercise(
        name="12-standard",
        solution=standard_in_effect,
        returns="a number such as 17, or None",
        cases=[Case((command,), standard, command) for command, standard in _STANDARDS.items()],
        fresh_case=_fresh_command,
        mistakes={
            _takes_the_first: "When a flag is given twice, the last one wins.",
            _takes_the_newest: "The compiler does not pick the newest standard. It takes the last flag.",
            _overlooks_gnu: "`-std=gnu++11` counts too. It is what CMake writes by default.",
        },
        hint="Find the words that start with `-std=`, and read the number at the end of the last.",
    ),
    Exercise(
        name="12-search-first",
        solution=search_first,
        returns="a string",
        cases=[
            Case(("trt", os.pathsep.join(["cuda", "old"])), os.pathsep.join(["trt", "cuda", "old"])),
            Case(("trt", None), "trt"),
            Case(("trt", ""), "trt"),
        ],
        fresh_case=_fresh_search_path,
        mistakes={
            lambda folder, current: folder: "This drops the folders that were there, CUDA's among them.",
            lambda folder, current: current + os.pathsep + folder if current else folder: (
                "The first match wins, so an older copy would still load. Put the new folder in front."
            ),
            lambda folder, current: folder + os.pathsep + (current or ""): (
                "A separator with nothing after it adds the current folder to the search. Leave it out."
            ),
        },
        hint="Join with `os.pathsep`, and only if there is something to join.",
    ),
]
