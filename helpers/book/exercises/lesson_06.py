"""Lesson 06: choosing a profile, reading a dynamic output and keying a cache."""

import hashlib
import itertools
import re
from random import Random
from typing import Any, NamedTuple

import numpy as np

from helpers.book.exercises.case_arrays import random_array, random_shape
from helpers.book.exercises.exercise import Answer, Case, Exercise, Facts, UnusableResultError


def choose_profile(shapes: list[tuple[int, ...]]) -> tuple:
    smallest = tuple(map(min, zip(*shapes, strict=True)))
    largest = tuple(map(max, zip(*shapes, strict=True)))
    commonest = max(shapes, key=shapes.count)
    return smallest, commonest, largest


_REQUESTS = [
    (4, 3, 480, 640),
    *[(2, 3, 720, 1280)] * 3,
    (1, 3, 1280, 720),
    (8, 3, 480, 640),
    (1, 3, 480, 640),
    (3, 3, 480, 640),
]


def _try_choose_profile(answer: Answer, shapes: list[tuple[int, ...]]) -> Facts:
    return Facts(zip(("min", "opt", "max"), answer(shapes), strict=True))


def _fresh_requests(random: Random, size: int) -> Case:
    every = list(itertools.product([1, 2, 4, 8], [3], [240, 480, 720], [320, 640, 1280]))
    commonest, *rare = random.sample(every, size + 1)
    times = 2 + size // 3  # No other shape comes as often, so there is one right `opt`.
    shapes = [commonest] * times + [shape for shape in rare for _ in range(random.randrange(1, times))]
    random.shuffle(shapes)
    return Case((shapes,), label=f"shapes={shapes}")


def _with_opt(choose_opt: Answer) -> Answer:
    return lambda shapes: (np.min(shapes, axis=0), choose_opt(shapes), np.max(shapes, axis=0))


def real_output(buffer: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return buffer.reshape(-1)[: np.prod(shape)].reshape(shape).copy()


def _try_real_output(answer: Answer, output: np.ndarray, largest: tuple[int, ...]) -> Facts:
    buffer = np.full(largest, -1)
    buffer.flat[: output.size] = output.flat
    result = np.asarray(answer(buffer, output.shape))
    at_once = result.tolist()
    buffer[:] = -2
    return Facts({"at once": at_once, "after the next run": result})


def _written(output: np.ndarray, largest: tuple[int, ...]) -> Case:
    expected = Facts({"at once": output, "after the next run": output})
    return Case((output, largest), expected, f"shape {output.shape} in a buffer of {largest}")


def _fresh_output(random: Random, size: int) -> Case:
    shape = random_shape(random, 2 + size // 3, 3)
    largest = tuple(length + random.randint(0, 2) for length in shape)
    return _written(random_array(random, shape, range(10), int), largest)


def _corner(buffer: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return buffer[: shape[0], : shape[1]]


def plan_key(model: bytes, options: dict, target: str) -> str:
    ingredients = (hashlib.sha256(model).hexdigest(), sorted(options.items()), target)
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()


class _Build(NamedTuple):
    model: bytes
    options: dict[str, Any]
    target: str


_BUILD = _Build(b"weights 1", {"precision": "fp16", "max_batch": 8}, "TensorRT 10.16, Linux, L4")


def _try_plan_key(answer: Answer, first: _Build, second: _Build) -> str:
    keys = [answer(model, dict(options), target) for model, options, target in (first, second)]
    if not all(re.fullmatch("[0-9a-fA-F]{64}", key) for key in keys):
        raise UnusableResultError
    return "reuse" if keys[0] == keys[1] else "rebuild"


def _change(label: str, build: _Build, **changed: Any) -> Case:
    after = build._replace(**changed)
    return Case((build, after), "reuse" if after == build else "rebuild", label)


def _fresh_change(random: Random, size: int) -> Case:
    low, high = sorted(random.sample(range(1, 65), 2))
    options = {"precision": random.choice(["fp16", "int8"]), "min_batch": low, "max_batch": high}
    parts = [f"TensorRT 10.{random.randint(0, 16)}", "Linux", random.choice(["L4", "T4"])]
    build = _Build(random.randbytes(12**size), options, ", ".join(parts))
    kind = random.choice(["order", "order", "model", "options", "target"])
    if kind == "model":
        model = bytearray(build.model)
        model[place := random.randrange(len(model))] ^= 1
        return _change(f"byte {place} of the model's {len(model)} changed", build, model=bytes(model))
    if kind == "target":
        index = random.randrange(3)
        parts[index] = ["TensorRT 11.4", "Windows", "H100"][index]
        return _change(f"target {build.target!r}, then {', '.join(parts)!r}", build, target=", ".join(parts))
    other = dict(random.sample(list(options.items()), 3))
    if kind == "options":
        edits = [{"min_batch": high, "max_batch": low}, {"min_batch": low + 1}, {"workspace_mib": high}]
        other = options | random.choice(edits)
    return _change(f"options {options}, then {other}", build, options=other)


EXERCISES = [
    Exercise(
        name="06-choose-profile",
        solution=choose_profile,
        returns="three shapes: min, opt and max",
        trial=_try_choose_profile,
        cases=[
            Case(
                (_REQUESTS,),
                Facts(min=(1, 3, 480, 640), opt=(2, 3, 720, 1280), max=(8, 3, 1280, 1280)),
                "a day of 8 requests",
            )
        ],
        fresh_case=_fresh_requests,
        mistakes={
            lambda shapes: (min(shapes), choose_profile(shapes)[1], max(shapes)): (
                "`max` of tuples is decided by the batch, so the large frames fall outside. Take each "
                "dimension by itself."
            ),
            _with_opt(lambda shapes: np.mean(shapes, axis=0).astype(int)): "The mean is a shape that never "
            "comes. Tune for the one that comes most often.",
            _with_opt(lambda shapes: [max(d, key=d.count) for d in zip(*shapes, strict=True)]): (
                "Count whole shapes: the most common size of each axis can make a shape that never comes."
            ),
        },
        hint="`zip(*shapes)` gives the sizes of each dimension, and `shapes.count` counts a whole shape.",
    ),
    Exercise(
        name="06-real-output",
        solution=real_output,
        returns="an array of the given shape",
        trial=_try_real_output,
        cases=[
            _written(np.arange(rows * columns).reshape(rows, columns), (3, 4))
            for rows, columns in [(3, 4), (1, 4), (2, 3)]
        ],
        fresh_case=_fresh_output,
        mistakes={
            _corner: "Slicing out a corner works only while the batch alone varies. The engine packs its "
            "values at the start: flatten, slice, reshape, and then copy.",
            lambda buffer, shape: _corner(buffer, shape).copy(): (
                "The engine does not know the buffer's shape, and leaves no gap after a short row. "
                "Flatten, slice and reshape."
            ),
            lambda buffer, shape: buffer.ravel()[: np.prod(shape)].reshape(shape): (
                "The values are right, but they are a view of the buffer. Copy them."
            ),
        },
        hint="Take the first `np.prod(shape)` values of the flattened buffer, reshape them and copy them.",
    ),
    Exercise(
        name="06-plan-key",
        solution=plan_key,
        returns="a SHA-256 as 64 hexadecimal digits",
        trial=_try_plan_key,
        cases=[
            _change("nothing changed", _BUILD),
            _change(
                "the same options in another order", _BUILD, options={"max_batch": 8, "precision": "fp16"}
            ),
            _change("retrained weights", _BUILD, model=b"weights 2"),
            _change("another precision", _BUILD, options={"precision": "fp32", "max_batch": 8}),
            _change("a wider profile", _BUILD, options={"precision": "fp16", "max_batch": 16}),
            _change("another TensorRT", _BUILD, target="TensorRT 11.4, Linux, L4"),
            _change("another GPU", _BUILD, target="TensorRT 10.16, Linux, T4"),
        ],
        fresh_case=_fresh_change,
        fresh_count=120,
        mistakes={
            lambda model, options, target: plan_key(model, options, ""): "After an upgrade, this would hand "
            "out a plan that no longer loads. Include the target.",
            lambda model, options, target: plan_key(model, dict.fromkeys(options), target): "The options' "
            "values are missing. `sorted(options)` gives only their names; use `options.items()`.",
            lambda model, options, target: plan_key(model, {}, f"{options}{target}"): "A dictionary's text "
            "follows the order in which it was filled. Sort its items.",
            lambda model, options, target: str(hash(plan_key(model, options, target))): "Return the "
            "`hexdigest()` of a `hashlib.sha256`. Python's own `hash` changes each time Python starts.",
        },
        hint="Put the model, the sorted items of the options and the target through `hashlib.sha256`, and "
        "return its `hexdigest()`.",
    ),
]
