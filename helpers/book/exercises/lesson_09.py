"""Lesson 09: an honest benchmark, a batch size that meets a deadline, and fixed buffers."""

import itertools
from collections.abc import Callable
from random import Random
from typing import Any

import torch

from helpers.book.exercises.case_arrays import random_array
from helpers.book.exercises.exercise import Answer, Case, Exercise


def benchmark(call: Callable, wait: Callable, clock: Callable, warmup: int, runs: int) -> list[float]:
    for _ in range(warmup):
        call()
    wait()
    samples = []
    for _ in range(runs):
        start = clock()
        call()
        wait()
        samples.append(1000 * (clock() - start))
    return samples


class _Queue:
    """A simulated device with its own clock. Queuing a job takes 0.1 ms. The last job's time repeats."""

    def __init__(self, jobs_ms: list[int]) -> None:
        self._jobs_ms = itertools.chain(jobs_ms, itertools.repeat(jobs_ms[-1]))
        self._now_ms = self._done_ms = 0.0

    def call(self) -> None:
        self._now_ms += 0.1
        self._done_ms = max(self._done_ms, self._now_ms) + next(self._jobs_ms)

    def wait(self) -> None:
        self._now_ms = max(self._now_ms, self._done_ms)

    def clock(self) -> float:
        return 60 + self._now_ms / 1000


def _try_benchmark(answer: Answer, jobs_ms: list[int], warmup: int, runs: int) -> Any:
    queue = _Queue(jobs_ms)
    return answer(queue.call, queue.wait, queue.clock, warmup, runs)


def _jobs(warmup_ms: list[int], timed_ms: list[int]) -> Case:
    jobs_ms, warmup, runs = warmup_ms + timed_ms, len(warmup_ms), len(timed_ms)
    label = f"warmup={warmup}, runs={runs}, jobs of {jobs_ms} ms, 0.1 ms to queue each"
    return Case((jobs_ms, warmup, runs), [ms + 0.1 for ms in timed_ms], label)


def _fresh_jobs(random: Random, size: int) -> Case:
    warmup_ms = random.sample(range(100, 900, 100), random.randint(0, size))
    return _jobs(warmup_ms, random.sample(range(1, 20), random.randint(1, size + 1)))


def _never_waits(call: Answer, wait: Answer, clock: Answer, warmup: int, runs: int) -> list[float]:
    return benchmark(call, lambda: None, clock, warmup, runs)


def _never_warms_up(call: Answer, wait: Answer, clock: Answer, warmup: int, runs: int) -> list[float]:
    return benchmark(call, wait, clock, 0, runs)


def _leaves_warm_up_queued(call: Answer, wait: Answer, clock: Answer, warmup: int, runs: int) -> list[float]:
    for _ in range(warmup):
        call()
    samples = []
    for _ in range(runs):
        start = clock()
        call()
        wait()
        samples.append(1000 * (clock() - start))
    return samples


def workable_batches(call_ms: dict[int, float], gap_ms: float, deadline_ms: float) -> list[int]:
    return [
        size
        for size, run_ms in call_ms.items()
        if run_ms <= size * gap_ms and (size - 1) * gap_ms + run_ms <= deadline_ms
    ]


_CALL_MS = {1: 3.0, 2: 3.5, 4: 4.5, 8: 7.0, 16: 12.0}


def _fresh_stream(random: Random, size: int) -> Case:
    # Halves and powers of two are exact in floating point, so every way to write the limits agrees.
    gap_ms = random.choice([1.0, 2.0, 4.0])
    sizes = sorted(random.sample([1, 2, 3, 4, 6, 8], size))
    times = sorted(max(0.5, count * gap_ms + random.choice([-4, -1.5, -0.5, 0, 0.5, 2])) for count in sizes)
    call_ms, close = dict(zip(sizes, times, strict=True)), random.choice(sizes)
    deadline_ms = (close - 1) * gap_ms + call_ms[close] + random.choice([-0.25, 0, 0.5, 20])
    return Case((call_ms, gap_ms, deadline_ms))


def infer(frame: torch.Tensor, image: torch.Tensor, logits: torch.Tensor, replay: Callable) -> torch.Tensor:
    image.copy_(frame)
    replay()
    return logits.clone()


def _try_infer(answer: Answer, frames: torch.Tensor, factor: int) -> list[Any]:
    image, logits = torch.zeros_like(frames[0]), torch.zeros_like(frames[0])
    # Like a captured graph, these views stay with the memory even if the tensors are pointed elsewhere.
    source, target = image.numpy(), logits.numpy()

    def replay() -> None:
        target[:] = factor * source

    return [answer(frame, image, logits, replay) for frame in frames]


def _frames(values: list[list[int]], factor: int) -> Case:
    frames = torch.tensor(values, dtype=torch.float32)
    return Case(
        (frames, factor), factor * frames, f"the frames {values} in turn; a replay multiplies by {factor}"
    )


def _fresh_frames(random: Random, size: int) -> Case:
    values = random_array(random, (size, random.randint(1, 3)), range(1, 10), int)
    return _frames(values.tolist(), random.randint(2, 9))


def _rebinds(frame: torch.Tensor, image: torch.Tensor, logits: torch.Tensor, replay: Answer) -> torch.Tensor:
    image = frame  # noqa: F841
    replay()
    return logits.clone()


def _shares(frame: torch.Tensor, image: torch.Tensor, logits: torch.Tensor, replay: Answer) -> torch.Tensor:
    image.copy_(frame)
    replay()
    return logits


EXERCISES = [
    Exercise(
        name="09-benchmark",
        solution=benchmark,
        returns="a list of `runs` times, in milliseconds",
        trial=_try_benchmark,
        cases=[_jobs([], [4, 4]), _jobs([500, 4], [4, 4, 4])],
        fresh_case=_fresh_jobs,
        mistakes={
            _never_waits: "That is the time to queue the work. Call `wait()` before you stop the clock.",
            _never_warms_up: "The slow first call is in your samples. Make `warmup` calls before timing.",
            _leaves_warm_up_queued: "The first sample pays for the warm-up, still in the queue. Wait for it.",
            lambda *arguments: [ms / 1000 for ms in benchmark(*arguments)]: (
                "`clock()` is in seconds, and the samples are in milliseconds."
            ),
        },
        hint="Make `warmup` calls and wait. Then, `runs` times: read the clock, call, wait, read the clock.",
    ),
    Exercise(
        name="09-workable-batches",
        solution=workable_batches,
        returns="a list of batch sizes",
        trial=lambda answer, *arguments: sorted(answer(*arguments)),
        cases=[
            Case((_CALL_MS, 10, 15), [1, 2]),
            Case((_CALL_MS, 2, 12), [2, 4]),
            Case((_CALL_MS, 1, 30), [8, 16]),
            Case((_CALL_MS, 1, 10), []),
            Case(({2: 4.0}, 2, 6), [2]),
        ],
        fresh_case=_fresh_stream,
        fresh_count=120,
        mistakes={
            lambda times, gap, deadline: [n for n, ms in times.items() if ms <= min(n * gap, deadline)]: (
                "The first frame of a batch also waits for the others to arrive."
            ),
            lambda times, gap, deadline: [n for n, ms in times.items() if (n - 1) * gap + ms <= deadline]: (
                "A batch must be done before the next one is full, or the queue grows without end."
            ),
            lambda times, gap, deadline: [n for n, ms in times.items() if ms <= n * gap <= deadline - ms]: (
                "The first frame waits for size - 1 others: a batch of one starts at once."
            ),
            lambda times, gap, deadline: workable_batches(times, gap, deadline - 0.01): (
                "Nearly. Exactly on time counts, both for the next batch and for the deadline: use `<=`."
            ),
        },
        hint="A batch fills every size * gap_ms. Its first frame waits (size - 1) * gap_ms, then the call.",
    ),
    Exercise(
        name="09-fixed-buffers",
        solution=infer,
        returns="a tensor with the frame's logits",
        trial=_try_infer,
        cases=[_frames([[1, 2], [3, 4]], 10)],
        fresh_case=_fresh_frames,
        mistakes={
            _rebinds: "The replay still reads the old memory. Write into it, with `image.copy_(frame)`.",
            _shares: "The second replay overwrote your first result. Return a copy of `logits`.",
        },
        hint="Copy the frame into `image`, call `replay()`, and return a copy of `logits`.",
    ),
]
