"""Lesson 17: how a graph is shared among providers, what that copies, and a profile as provider options."""

import itertools
from collections.abc import Sequence
from random import Random

from helpers.book.exercises.exercise import Case, Exercise

_OPERATORS = ["Conv", "Relu", "Add", "Det", "NonZero", "Unique"]


def engines_for(operators: list[str], refused: set[str], min_size: int) -> list[list[int]]:
    runs: list[list[int]] = [[]]
    for index, operator in enumerate(operators):
        if operator in refused:
            runs.append([])
        else:
            runs[-1].append(index)
    return [run for run in runs if len(run) >= min_size]


def _fresh_chain(random: Random, size: int) -> Case:
    operators = random.choices(_OPERATORS, k=2 * size + 1)
    return Case((operators, set(random.sample(_OPERATORS, random.randint(1, 2))), random.randint(1, size)))


def copied_tensors(nodes: list[tuple[str, list[str], list[str]]]) -> set[str]:
    made_on = {name: device for device, _, outputs in nodes for name in outputs}
    return {name for device, inputs, _ in nodes for name in inputs if made_on.get(name, device) != device}


def _fresh_nodes(random: Random, size: int) -> Case:
    unused, known, nodes = iter(random.sample("abcdefghijklmnop", 16)), ["x"], []
    for _ in range(size + 1):
        inputs = random.sample(known, random.randint(1, min(2, len(known))))
        outputs = [next(unused) for _ in range(random.randint(1, 2))]
        nodes.append((random.choice(["cpu", "gpu"]), inputs, outputs))
        known += outputs
    return Case((nodes,))


def _between_neighbours(nodes: list[tuple[str, list[str], list[str]]]) -> set[str]:
    return set().union(*(copied_tensors(list(pair)) for pair in itertools.pairwise(nodes)))


def _uploads_only(nodes: list[tuple[str, list[str], list[str]]]) -> set[str]:
    return copied_tensors(nodes) & {name for device, _, made in nodes for name in made if device == "cpu"}


def profile_options(shapes: dict[str, Sequence[Sequence[int]]]) -> dict[str, str]:
    options = {}
    for index, end in enumerate(["min", "opt", "max"]):
        entries = [f"{name}:{'x'.join(map(str, ends[index]))}" for name, ends in shapes.items()]
        options[f"nv_profile_{end}_shapes"] = ",".join(entries)
    return options


def _fresh_shapes(random: Random, size: int) -> Case:
    shapes = {}
    for name in random.sample(["image", "mask", "tokens", "audio"], min(size, 3)):
        rest = [random.randint(1, 99) for _ in range(random.randint(0, 2))]
        shapes[name] = [(batch, *rest) for batch in sorted(random.sample(range(1, 65), 3))]
    return Case((shapes,))


def _options(low: str, usual: str, high: str) -> dict[str, str]:
    return {"nv_profile_min_shapes": low, "nv_profile_opt_shapes": usual, "nv_profile_max_shapes": high}


EXERCISES = [
    Exercise(
        name="17-engines-for",
        solution=engines_for,
        returns="a list with a list of node indices for each engine",
        cases=[
            Case((["Conv", "Relu"], {"Det"}, 1), [[0, 1]]),
            Case((["Conv", "Relu", "Det", "Add"], {"Det"}, 1), [[0, 1], [3]]),
            Case((["Conv", "Relu", "Det", "Add"], {"Det"}, 2), [[0, 1]]),
            Case((["Det", "NonZero"], {"Det", "NonZero"}, 1), []),
        ],
        fresh_case=_fresh_chain,
        mistakes={
            lambda operators, refused, min_size: engines_for(operators, refused, 1): (
                "A run of fewer than `min_size` nodes is not worth an engine. Leave it out."
            ),
            lambda operators, refused, min_size: engines_for(operators, refused, min_size + 1): (
                "Nearly. A run of exactly `min_size` nodes becomes an engine."
            ),
            lambda operators, refused, min_size: [
                [n for n, op in enumerate(operators) if op not in refused]
            ]: ("An engine cannot reach across a refused node. Start a new one after it."),
        },
        hint="Collect indices until a refused operator ends the run. Keep the runs that are long enough.",
    ),
    Exercise(
        name="17-copied-tensors",
        solution=copied_tensors,
        returns="a set of tensor names",
        trial=lambda answer, nodes: sorted(answer(nodes)),
        cases=[
            Case(([("gpu", ["x"], ["a"]), ("gpu", ["a"], ["b"])],), []),
            Case(([("gpu", ["x"], ["a"]), ("cpu", ["a"], ["b"]), ("gpu", ["a", "b"], ["c"])],), ["a", "b"]),
            Case(([("cpu", ["x"], ["a", "b"]), ("cpu", ["a"], ["c"]), ("gpu", ["b"], ["d"])],), ["b"]),
        ],
        fresh_case=_fresh_nodes,
        mistakes={
            _between_neighbours: "A node may read a tensor from much earlier. Note where each one was made.",
            _uploads_only: "A tensor that goes from the GPU to the CPU is copied too.",
            lambda nodes: copied_tensors(nodes) | {"x"}: "No node makes the graph's input. Leave it out.",
        },
        hint="Map each output to its node's device. Then look for inputs that were made on the other one.",
    ),
    Exercise(
        name="17-profile-options",
        solution=profile_options,
        returns="a dict of three strings",
        cases=[
            Case(
                ({"image": [(1, 28), (8, 28), (64, 28)]},),
                _options("image:1x28", "image:8x28", "image:64x28"),
            ),
            Case(
                ({"ids": [(1,), (2,), (4,)], "mask": [(1, 9), (2, 9), (4, 9)]},),
                _options("ids:1,mask:1x9", "ids:2,mask:2x9", "ids:4,mask:4x9"),
            ),
        ],
        fresh_case=_fresh_shapes,
        mistakes={
            lambda shapes: profile_options(dict([*shapes.items()][-1:])): (
                "Each option names every input, with commas between them."
            ),
            lambda shapes: {key: text.replace("x", ",") for key, text in profile_options(shapes).items()}: (
                "Join a shape's sizes with `x`. Commas separate the inputs."
            ),
        },
        hint='For each option, join f"{name}:{sizes}" with commas, where the sizes are joined with "x".',
    ),
]
