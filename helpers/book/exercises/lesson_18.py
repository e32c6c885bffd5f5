"""Lesson 18: how a dynamic batcher groups requests, reading its metrics, and a profile as a config."""

from collections.abc import Sequence
from random import Random

from helpers.book.exercises.exercise import Case, Exercise

Ranges = dict[str, Sequence[Sequence[int]]]


def batch_sizes(arrivals: list[int], max_batch: int, delay: int) -> list[int]:
    batches: list[list[int]] = []
    for time in arrivals:
        if batches and len(batches[-1]) < max_batch and time <= batches[-1][0] + delay:
            batches[-1].append(time)
        else:
            batches.append([time])
    return [len(batch) for batch in batches]


def _fresh_arrivals(random: Random, size: int) -> Case:
    arrivals = sorted(random.choices(range(10 * size), k=3 * size))
    return Case((arrivals, random.randint(1, 5), random.randint(0, 9)))


def _waits_after_each(arrivals: list[int], max_batch: int, delay: int) -> list[int]:
    sizes: list[int] = []
    for index, time in enumerate(arrivals):
        if sizes and sizes[-1] < max_batch and time <= arrivals[index - 1] + delay:
            sizes[-1] += 1
        else:
            sizes.append(1)
    return sizes


def mean_batch(before: dict[str, float], after: dict[str, float]) -> float:
    rows = after["nv_inference_count"] - before["nv_inference_count"]
    runs = after["nv_inference_exec_count"] - before["nv_inference_exec_count"]
    return rows / runs if runs else 0.0


def _counters(requests: int, rows: int, runs: int) -> dict[str, float]:
    return {
        "nv_inference_request_success": requests,
        "nv_inference_count": rows,
        "nv_inference_exec_count": runs,
    }


def _fresh_counters(random: Random, size: int) -> Case:
    def traffic() -> list[int]:
        runs = random.randint(0, 5 * size)
        requests = random.randint(runs, 4 * runs)
        return [requests, random.randint(requests, 2 * requests), runs]

    earlier = traffic()
    return Case((_counters(*earlier), _counters(*map(sum, zip(earlier, traffic(), strict=True)))))


def _requests_a_run(before: dict[str, float], after: dict[str, float]) -> float:
    return mean_batch(
        *(c | {"nv_inference_count": c["nv_inference_request_success"]} for c in (before, after))
    )


def config_shapes(ranges: dict[str, Sequence[Sequence[int]]]) -> tuple[int, dict[str, list[int]]]:
    dims = {}
    for name, (low, high) in ranges.items():
        dims[name] = [size if size == high[axis] else -1 for axis, size in enumerate(low) if axis]
    return min(high[0] for _, high in ranges.values()), dims


def _fresh_ranges(random: Random, size: int) -> Case:
    ranges = {}
    for name in random.sample(["image", "mask", "tokens", "audio"], min(size, 3)):
        low = [random.randint(1, 99) for _ in range(random.randint(1, 3))]
        high = [length * random.randint(1, 2) for length in low]
        ranges[name] = [(1, *low), (random.randint(1, 64), *high)]
    return Case((ranges,))


def _keeps_the_batch(ranges: Ranges) -> tuple[int, dict[str, list[int]]]:
    limit, dims = config_shapes(ranges)
    return limit, {name: [-1, *sizes] for name, sizes in dims.items()}


def _largest_sizes(ranges: Ranges) -> tuple[int, dict[str, list[int]]]:
    return config_shapes({name: [high, high] for name, (_, high) in ranges.items()})


def _largest_batch(ranges: Ranges) -> tuple[int, dict[str, list[int]]]:
    return max(high[0] for _, high in ranges.values()), config_shapes(ranges)[1]


EXERCISES = [
    Exercise(
        name="18-batch-sizes",
        solution=batch_sizes,
        returns="a list with the size of each batch",
        cases=[
            Case(([0, 1, 9], 4, 2), [2, 1]),
            Case(([0, 0, 1, 1, 1], 2, 5), [2, 2, 1]),
            Case(([0, 3], 4, 3), [2]),
            Case(([0, 2, 4, 6], 4, 3), [2, 2]),
            Case(([], 4, 3), []),
        ],
        fresh_case=_fresh_arrivals,
        mistakes={
            lambda arrivals, max_batch, delay: batch_sizes(arrivals, len(arrivals), delay): (
                "A batch leaves as soon as it holds `max_batch` requests."
            ),
            lambda arrivals, max_batch, delay: batch_sizes(arrivals, max_batch, max(delay - 1, 0)): (
                "Nearly. A request that arrives just as the delay runs out still joins."
            ),
            _waits_after_each: "The delay runs from a batch's first request. Later ones do not restart it.",
        },
        hint="A request joins the last batch if that has room and time left. If not, it opens a new one.",
    ),
    Exercise(
        name="18-mean-batch",
        solution=mean_batch,
        returns="a number",
        cases=[
            Case((_counters(0, 0, 0), _counters(10, 10, 4)), 2.5, "a server that has just started"),
            Case((_counters(50, 50, 50), _counters(66, 66, 52)), 8.0, "a quiet period, then a busy one"),
            Case((_counters(0, 0, 0), _counters(2, 12, 2)), 6.0, "requests of several rows"),
            Case((_counters(9, 9, 3), _counters(9, 9, 3)), 0.0, "no traffic between the readings"),
        ],
        fresh_case=_fresh_counters,
        mistakes={
            lambda before, after: mean_batch(_counters(0, 0, 0), after): (
                "The counters run from the server's start. Subtract the earlier reading from each."
            ),
            _requests_a_run: "A request may hold several rows. `nv_inference_count` counts the rows.",
        },
        hint="Divide the growth of `nv_inference_count` by the growth of `nv_inference_exec_count`.",
    ),
    Exercise(
        name="18-config-shapes",
        solution=config_shapes,
        returns="`max_batch_size`, and a dict with each input's `dims`",
        cases=[
            Case(({"image": [(1, 1, 28, 28), (16, 1, 28, 28)]},), (16, {"image": [1, 28, 28]})),
            Case(({"audio": [(1, 80, 100), (4, 80, 3000)]},), (4, {"audio": [80, -1]})),
            Case(({"ids": [(1, 9), (32, 9)], "mask": [(1, 9), (8, 9)]},), (8, {"ids": [9], "mask": [9]})),
        ],
        fresh_case=_fresh_ranges,
        mistakes={
            _keeps_the_batch: "Triton puts the batch before `dims` by itself. Leave it out.",
            _largest_sizes: "A size that can vary is -1. With a number there, Triton refuses every other.",
            _largest_batch: "A batch must fit every input, so the smallest limit holds.",
        },
        hint="Compare the two shapes from axis 1 on. `max_batch_size` comes from axis 0 of the largest ones.",
    ),
]
