"""Lesson 14: reading a profile, a layer's floor under the roofline, and the gaps in a timeline."""

import itertools
from random import Random
from typing import Any

from helpers.book.exercises.exercise import Case, Exercise

Span = tuple[int, int]


def time_by_operator(events: list[dict], warmup: int) -> dict[str, float]:
    calls, counted = 0, []
    for event in events:
        if event["name"] == "model_run":
            calls += 1
        elif event["cat"] == "Node" and calls >= warmup:
            counted.append((event["args"]["op_name"], event["dur"] / 1000))
    totals = {operator: 0.0 for operator, _ in counted}
    for operator, milliseconds in counted:
        totals[operator] += milliseconds / (calls - warmup)
    return totals


def _trace(*calls: list[tuple[str, int]]) -> list[dict[str, Any]]:
    def session(name: str, duration: int) -> dict[str, Any]:
        return {"cat": "Session", "name": name, "dur": duration, "args": {}}

    events = [session("session_initialization", 9000)]
    for call in calls:
        events += [
            {"cat": "Node", "name": f"layer{index}_kernel_time", "dur": duration, "args": {"op_name": kind}}
            for index, (kind, duration) in enumerate(call)
        ]
        total = sum(duration for _, duration in call)
        events += [session("SequentialExecutor::Execute", total + 20), session("model_run", total + 30)]
    return events


def _fresh_trace(random: Random, size: int) -> Case:
    kinds, warmup = random.choices(["Conv", "Gemm", "Relu"], k=size + 1), random.randrange(size)
    calls = [[(kind, random.randint(50, 9000)) for kind in kinds] for _ in range(warmup + size)]
    return Case((_trace(*calls), warmup))


def _operator_times(answer: Any, events: list[dict], warmup: int) -> list[tuple[str, float]]:
    return sorted(answer(events, warmup).items())


def _scaled(times: dict[str, float], factor: float) -> dict[str, float]:
    return {operator: ms * factor for operator, ms in times.items()}


def _calls(events: list[dict]) -> int:
    return sum(event["name"] == "model_run" for event in events)


def product_floor_ms(m: int, k: int, n: int, item_bytes: int, peak: float, bandwidth: float) -> float:
    flops = 2 * m * k * n
    moved = item_bytes * (m * k + k * n + m * n)
    return 1000 * max(flops / peak, moved / bandwidth)


def _fresh_product(random: Random, size: int) -> Case:
    sides = [random.randint(1, 6**size) for _ in range(3)]
    return Case((*sides, random.choice([1, 2, 4]), 100 * random.randint(1, 90), 100 * random.randint(1, 9)))


def idle_gaps(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    gaps, busy_until = [], None
    for start, end in sorted(spans):
        if busy_until is not None and start > busy_until:
            gaps.append((busy_until, start))
        busy_until = end if busy_until is None else max(busy_until, end)
    return gaps


def _fresh_spans(random: Random, size: int) -> Case:
    starts = [random.randrange(15 * size) for _ in range(2 * size)]
    return Case(([(start, start + random.randint(1, 12)) for start in starts],))


def _between_neighbours(spans: list[Span]) -> list[Span]:
    return [(end, start) for (_, end), (start, _) in itertools.pairwise(spans) if start > end]


def _with_empty_gaps(spans: list[Span]) -> list[Span]:
    touching = {end for _, end in spans} & {start for start, _ in spans}
    return sorted([*idle_gaps(spans), *((moment, moment) for moment in touching)])


EXERCISES = [
    Exercise(
        name="14-time-by-operator",
        solution=time_by_operator,
        returns="a dict from each operator to its milliseconds",
        trial=_operator_times,
        cases=[
            Case(
                (_trace([("Conv", 3000), ("Relu", 500), ("Conv", 1000)]), 0),
                [("Conv", 4.0), ("Relu", 0.5)],
                "one call: Conv 3000 µs, Relu 500 µs, Conv 1000 µs; no warm-up",
            ),
            Case(
                (_trace([("Gemm", 9000)], [("Gemm", 1000)], [("Gemm", 2000)]), 1),
                [("Gemm", 1.5)],
                "three calls of one Gemm: 9000, 1000 and 2000 µs; the first is warm-up",
            ),
        ],
        fresh_case=_fresh_trace,
        mistakes={
            lambda events, warmup: time_by_operator(events, 0): (
                "The first `warmup` calls do not count. Each call ends with a `model_run` event."
            ),
            lambda events, warmup: _scaled(time_by_operator(events, warmup), 1000): (
                "`dur` is in microseconds. Return milliseconds."
            ),
            lambda events, warmup: _scaled(time_by_operator(events, warmup), _calls(events) - warmup): (
                "That is the total of all the calls. Divide it by the number that count."
            ),
            lambda events, warmup: _scaled(time_by_operator(events, warmup), 1 - warmup / _calls(events)): (
                "Divide by the calls that count, without those of the warm-up."
            ),
        },
        hint="Count the `model_run` events as you go. Once `warmup` have passed, add up each node's `dur`.",
    ),
    Exercise(
        name="14-product-floor",
        solution=product_floor_ms,
        returns="a number of milliseconds",
        cases=[
            Case((10, 20, 30, 2, 1000, 1000), 12000.0),
            Case((1, 20, 30, 4, 1000, 1000), 2600.0),
            Case((1, 2, 3, 2, 4000, 100), 220.0),
        ],
        fresh_case=_fresh_product,
        mistakes={
            lambda m, k, n, item_bytes, peak, bandwidth: 2000 * m * k * n / peak: (
                "That is the time of the arithmetic. With few rows, moving the bytes takes longer."
            ),
            lambda m, k, n, item_bytes, peak, bandwidth: product_floor_ms(
                m, k, n, item_bytes, 2 * peak, bandwidth
            ): "Each term is a multiplication and an addition: two FLOPs.",
            lambda m, k, n, item_bytes, peak, bandwidth: product_floor_ms(m, k, n, 1, peak, bandwidth): (
                "The bandwidth is in bytes, and each number takes `item_bytes` of them."
            ),
            lambda m, k, n, item_bytes, peak, bandwidth: (
                1000 * (2 * m * k * n / peak + item_bytes * (m * k + k * n + m * n) / bandwidth)
            ): "Arithmetic and memory traffic can overlap. The floor is the longer of the two.",
        },
        hint="Work out the FLOPs over `peak`, and the three matrices' bytes over `bandwidth`.",
    ),
    Exercise(
        name="14-idle-gaps",
        solution=idle_gaps,
        returns="a list of (start, end) pairs",
        cases=[
            Case(([(2, 4), (7, 9), (10, 11)],), [(4, 7), (9, 10)]),
            Case(([(7, 9), (2, 4)],), [(4, 7)]),
            Case(([(0, 10), (2, 3), (5, 6), (12, 13)],), [(10, 12)]),
            Case(([(0, 3), (3, 5)],), []),
            Case(([],), []),
        ],
        fresh_case=_fresh_spans,
        mistakes={
            _between_neighbours: "The spans come in any order. Sort them first.",
            lambda spans: _between_neighbours(sorted(spans)): (
                "A long kernel on another stream may cover that gap. Keep the latest end so far."
            ),
            _with_empty_gaps: "Where one kernel starts just as another ends, there is no gap.",
        },
        hint="Take the spans by their start. A gap opens when one starts after all before it have ended.",
    ),
]
