"""Lesson 13: reading someone else's model, serving it within a profile, and gating its release."""

import math
from collections.abc import Callable
from random import Random
from typing import Any

import onnx
import torch

from helpers.book.exercises.case_arrays import random_array
from helpers.book.exercises.exercise import Answer, Case, Exercise, Facts


def dynamic_axes(model: onnx.ModelProto) -> dict[str, list[int]]:
    weights = {weight.name for weight in model.graph.initializer}
    axes = {}
    for value in model.graph.input:
        if value.name not in weights:
            dims = value.type.tensor_type.shape.dim
            axes[value.name] = [axis for axis, dim in enumerate(dims) if not dim.HasField("dim_value")]
    return axes


def _sees_only_named_axes(model: onnx.ModelProto) -> dict[str, list[int]]:
    dims = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    return {name: [a for a in axes if dims[name][a].dim_param] for name, axes in dynamic_axes(model).items()}


def _takes_weights_for_inputs(model: onnx.ModelProto) -> dict[str, list[int]]:
    return {value.name: [] for value in model.graph.input} | dynamic_axes(model)


def _try_axes(answer: Answer, inputs: dict[str, list[Any]], weights: list[str]) -> dict[str, list[int]]:
    listed = [*inputs.items(), *((name, [1]) for name in weights)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("ReduceSum", [listed[0][0]], ["total"])],
        "model",
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims) for name, dims in listed],
        [onnx.helper.make_tensor_value_info("total", onnx.TensorProto.FLOAT, None)],
        [onnx.helper.make_tensor(name, onnx.TensorProto.FLOAT, [1], [2]) for name in weights],
    )
    return {name: list(axes) for name, axes in answer(onnx.helper.make_model(graph)).items()}


def _model(inputs: dict[str, list[Any]], weights: list[str], expected: Any = ...) -> Case:
    """Among the sizes, None is an axis with no name."""
    parts = [f"{name}[{', '.join(str(size or '?') for size in sizes)}]" for name, sizes in inputs.items()]
    parts += [f"the weight {name} listed as an input" for name in weights]
    return Case((inputs, weights), expected, ", ".join(parts))


def _fresh_model(random: Random, size: int) -> Case:
    names = random.sample(["x", "w", "ids", "mask", "image", "scale", "bias"], 5)
    sizes = [1, 3, 224, "batch", "length", None]
    count = random.randint(1, min(size, 3))
    inputs = {name: random.choices(sizes, k=random.randint(0, size)) for name in names[:count]}
    return _model(inputs, random.sample(names[3:], random.randint(0, 2)))


def run_in_batches(runner: Callable, inputs: dict[str, torch.Tensor], largest: int) -> dict:
    count = len(next(iter(inputs.values())))
    parts = [
        runner({name: tensor[start : start + largest] for name, tensor in inputs.items()})
        for start in range(0, count, largest)
    ]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _drops_the_rest(runner: Callable, inputs: dict[str, torch.Tensor], largest: int) -> dict:
    whole = {name: tensor[: len(tensor) // largest * largest] for name, tensor in inputs.items()}
    return run_in_batches(runner, whole, largest)


def _sends_it_all(runner: Callable, inputs: dict[str, torch.Tensor], largest: int) -> dict:
    return runner(inputs)


def _try_batches(answer: Answer, inputs: dict[str, torch.Tensor], largest: int, offset: int) -> Facts:
    names, sizes = list(inputs), []

    def runner(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        sizes.append(len(batch[names[0]]))
        return {f"{name}+{offset}": batch[name] + offset for name in names}

    outputs = dict(answer(runner, inputs, largest))
    too_large = [size for size in sizes if size > largest]
    return Facts({"outputs": outputs, "calls": len(sizes), "batches that are too large": too_large})


def _rows(inputs: dict[str, list[Any]], largest: int, offset: int) -> Case:
    tensors = {name: torch.tensor(rows) for name, rows in inputs.items()}
    count = len(next(iter(inputs.values())))
    expected = {
        "outputs": {f"{name}+{offset}": tensor + offset for name, tensor in tensors.items()},
        "calls": math.ceil(count / largest),
        "batches that are too large": [],
    }
    return Case((tensors, largest, offset), Facts(expected), f"inputs={inputs}, largest={largest}")


def _fresh_rows(random: Random, size: int) -> Case:
    count = random.randint(1, 2 * size + 1)
    inputs = {
        name: random_array(random, random.choice([(count,), (count, 2)]), range(10), int).tolist()
        for name in random.sample(["x", "ids", "mask"], random.randint(1, 2))
    }
    return _rows(inputs, random.randint(1, size + 1), 10 * random.randint(1, 9))


def may_ship(report: dict, budget_ms: float) -> bool:
    engine = next(run for run in report["runs"] if run["backend"] == "tensorrt")
    return report["passed"] and engine["status"] == "passed" and engine["p95_ms"] <= budget_ms


def _trusts_a_skip(report: dict, budget_ms: float) -> bool:
    return report["passed"] and (report["runs"][-1]["p95_ms"] or 0) <= budget_ms


def _uses_the_median(report: dict, budget_ms: float) -> bool:
    engine = report["runs"][-1]
    return report["passed"] and engine["status"] == "passed" and engine["median_ms"] <= budget_ms


def _looks_only_at_speed(report: dict, budget_ms: float) -> bool:
    p95_ms = report["runs"][-1]["p95_ms"]
    return p95_ms is not None and p95_ms <= budget_ms


def _try_gate(answer: Answer, statuses: tuple[str, str, str], p95_ms: float, budget_ms: float) -> bool:
    runs = []
    timings = {"ort-cpu": 40 * p95_ms, "ort-cuda": 3 * p95_ms, "tensorrt": p95_ms}
    for (backend, ms), status in zip(timings.items(), statuses, strict=True):
        times = (
            dict.fromkeys(["median_ms", "p95_ms"])
            if status == "skipped"
            else {"median_ms": ms / 2, "p95_ms": ms}
        )
        runs.append({"backend": backend, "status": status, **times})
    return bool(answer({"passed": "failed" not in statuses, "runs": runs}, budget_ms))


def _fresh_report(random: Random, size: int) -> Case:
    cpu = random.choice(["passed"] * 6 + ["failed"])
    cuda, engine = random.choices(["passed", "failed", "skipped"], [6, 1, 2], k=2)
    budget_ms = float(random.randint(2, 10 * size))
    p95_ms = budget_ms + random.choice([-1.5, -0.25, 0, 0.25, 1])
    timing = "" if engine == "skipped" else f" with p95_ms={p95_ms}"
    label = f"ort-cpu {cpu}, ort-cuda {cuda}, tensorrt {engine}{timing}, budget_ms={budget_ms}"
    return Case(((cpu, cuda, engine), p95_ms, budget_ms), label=label)


EXERCISES = [
    Exercise(
        name="13-dynamic-axes",
        solution=dynamic_axes,
        returns="a dictionary from each input's name to a list of axes",
        trial=_try_axes,
        cases=[
            _model({"x": ["batch", 3, "height"], "n": [1]}, [], {"x": [0, 2], "n": []}),
            _model({"x": [None, 8]}, [], {"x": [0]}),
            _model({"x": ["batch"]}, ["w"], {"x": [0]}),
        ],
        fresh_case=_fresh_model,
        mistakes={
            _sees_only_named_axes: "A dynamic axis need not have a name. Ask whether it has a `dim_value`.",
            _takes_weights_for_inputs: "Old exporters list weights as inputs. Leave out the initializers.",
        },
        hint='Go through `model.graph.input`, and keep each axis for which `HasField("dim_value")` is false.',
    ),
    Exercise(
        name="13-run-in-batches",
        solution=run_in_batches,
        returns="a dictionary of tensors, as `runner` does",
        trial=_try_batches,
        cases=[_rows({"a": [0, 1, 2, 3], "b": [4, 5, 6, 7]}, 2, 10), _rows({"a": [0, 1, 2, 3, 4]}, 3, 10)],
        fresh_case=_fresh_rows,
        mistakes={
            _drops_the_rest: "The last rows are lost. They make a smaller batch, which the profile allows.",
            _sends_it_all: "An engine refuses a batch larger than its profile's MAX. Slice the inputs.",
        },
        hint="Slice every input alike, `largest` rows at a time, and join each output with `torch.cat`.",
    ),
    Exercise(
        name="13-may-ship",
        solution=may_ship,
        returns="True or False",
        trial=_try_gate,
        cases=[
            Case((("passed", "passed", "passed"), 3.0, 5.0), True, "right and fast"),
            Case((("passed", "skipped", "passed"), 5.0, 5.0), True, "exactly on budget, ort-cuda skipped"),
            Case((("passed", "passed", "passed"), 9.0, 5.0), False, "right, but often late"),
            Case((("passed", "passed", "failed"), 3.0, 5.0), False, "fast, but wrong"),
            Case((("failed", "passed", "passed"), 3.0, 5.0), False, "another backend failed"),
            Case((("passed", "skipped", "skipped"), 3.0, 5.0), False, "checked with no GPU"),
        ],
        fresh_case=_fresh_report,
        fresh_count=120,
        mistakes={
            _trusts_a_skip: "`passed` means only that nothing failed. Require that the engine really ran.",
            _uses_the_median: "Half of the calls are slower than the median. Compare `p95_ms` to the budget.",
            _looks_only_at_speed: "An engine that gives wrong answers is timed too. Look at its `status`.",
        },
        hint='Test the report\'s `passed`, then the `status` and the `p95_ms` of the "tensorrt" run.',
    ),
]
