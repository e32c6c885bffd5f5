"""Lesson 16: attention over a fixed cache, a normalization that survives FP16, and a cache's size."""

from random import Random
from typing import Any

import torch

from helpers.book.exercises.case_arrays import random_array
from helpers.book.exercises.exercise import Answer, Case, Exercise, Facts


def attend_once(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    position: int,
) -> torch.Tensor:
    keys[position] = key
    values[position] = value
    scores = keys[: position + 1] @ query / len(query) ** 0.5
    return scores.softmax(0) @ values[: position + 1]


def _try_attention(answer: Answer, *arguments: Any) -> Facts:
    result = answer(*arguments)
    return Facts({"the result": result, "keys afterwards": arguments[3], "values afterwards": arguments[4]})


def _attention_case(arguments: list[Any], position: int, result: list[float] | None = None) -> Case:
    query, key, value, keys, values = arguments
    label = f"query={query}, key={key}, value={value}, keys={keys}, values={values}, position={position}"
    given = (*(torch.tensor(part, dtype=torch.float32) for part in arguments), position)
    if result is None:
        return Case(given, label=label)
    after = {
        f"{name} afterwards": torch.tensor([*cache[:position], new, *cache[position + 1 :]]).float()
        for name, cache, new in [("keys", keys, key), ("values", values, value)]
    }
    return Case(given, Facts({"the result": torch.tensor(result), **after}), label)


def _fresh_attention(random: Random, size: int) -> Case:
    width, slots = random.randint(2, size + 1), random.randint(2, size + 2)
    shapes = [(width,)] * 3 + [(slots, width)] * 2
    arguments = [random_array(random, shape, range(-2, 3), int).tolist() for shape in shapes]
    return _attention_case(arguments, random.randrange(slots))


def _sees_every_slot(query: Any, key: Any, value: Any, keys: Any, values: Any, position: int) -> Any:
    keys[position], values[position] = key, value
    return (keys @ query / len(query) ** 0.5).softmax(0) @ values


def _misses_itself(query: Any, key: Any, value: Any, keys: Any, values: Any, position: int) -> Any:
    keys[position], values[position] = key, value
    return (keys[:position] @ query / len(query) ** 0.5).softmax(0) @ values[:position]


def _writes_to_a_copy(query: Any, key: Any, value: Any, keys: Any, values: Any, position: int) -> Any:
    return attend_once(query, key, value, keys.clone(), values.clone(), position)


def rms_norm(x: torch.Tensor, epsilon: float) -> torch.Tensor:
    wide = x.float()
    return (wide / (wide.square().mean(-1, keepdim=True) + epsilon).sqrt()).half()


def _try_norm(answer: Answer, x: torch.Tensor, epsilon: float) -> Facts:
    result = answer(x, epsilon)
    return Facts({"the values": result.float(), "the type": str(result.dtype)})


def _norm_case(rows: list[list[float]], epsilon: float, result: list[list[float]] | None = None) -> Case:
    given, label = (torch.tensor(rows, dtype=torch.float16), epsilon), f"x={rows}, epsilon={epsilon}"
    if result is None:
        return Case(given, label=label)
    return Case(given, Facts({"the values": torch.tensor(result), "the type": "torch.float16"}), label)


def _fresh_rows(random: Random, size: int) -> Case:
    rows = random_array(random, (random.randint(1, size), size + 1), [-3, -1, 0, 1, 2, 7], int).tolist()
    scales = random.choices([1, 8, 512, 8192], k=len(rows))
    scaled = [[scale * value for value in row] for scale, row in zip(scales, rows, strict=True)]
    return _norm_case(scaled, random.choice([1e-5, 0.5, 2.0]))


def _widens_too_late(x: torch.Tensor, epsilon: float) -> torch.Tensor:
    return (x / (x.square().float().mean(-1, keepdim=True) + epsilon).sqrt()).half()


def _over_all_rows(x: torch.Tensor, epsilon: float) -> torch.Tensor:
    return rms_norm(x.flatten(), epsilon).view_as(x)


def conversations_that_fit(config: dict[str, int], cache_length: int, free_bytes: int) -> int:
    head_width = config["hidden_size"] // config["num_attention_heads"]
    numbers = 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * cache_length * head_width
    return free_bytes // (2 * numbers)


def _config(layers: int, width: int, heads: int, shared_heads: int) -> dict[str, int]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": shared_heads,
    }


def _fresh_budget(random: Random, size: int) -> Case:
    shared_heads = random.randint(1, size + 1)
    heads = shared_heads * random.randint(1, 4)
    config = _config(random.randint(1, 8 * size), heads * random.choice([16, 64, 128]), heads, shared_heads)
    return Case((config, random.choice([128, 500, 2048]), random.randint(1, 4000) * 10**6))


def _keys_for_every_head(config: dict[str, int], cache_length: int, free_bytes: int) -> int:
    unshared = config | {"num_key_value_heads": config["num_attention_heads"]}
    return conversations_that_fit(unshared, cache_length, free_bytes)


_STALE = [[9, 9, 9, 9]]
_SMOL = _config(30, 576, 9, 3)  # 23,040 bytes a token.

EXERCISES = [
    Exercise(
        name="16-attend-once",
        solution=attend_once,
        returns="a vector as wide as `value`",
        trial=_try_attention,
        cases=[
            _attention_case([[1, 0], [0, 1], [3, 4], [[5, 5], [7, 7]], [[9, 9], [8, 8]]], 0, [3.0, 4.0]),
            # The scores are 0 and 1, so the weights are 1 / (1 + e) and e / (1 + e).
            _attention_case(
                [
                    [2, 0, 0, 0],
                    [1, 0, 0, 0],
                    [0, 1, 0, 0],
                    [[0, 1, 0, 0], *_STALE * 2],
                    [[1, 0, 0, 0], *_STALE * 2],
                ],
                1,
                [0.268941, 0.731059, 0.0, 0.0],
            ),
        ],
        fresh_case=_fresh_attention,
        mistakes={
            _sees_every_slot: "The slots after `position` hold an old conversation. Leave them out.",
            _misses_itself: "A token also attends to itself: use the slots up to and including `position`.",
            _writes_to_a_copy: "The next token needs this one's entries. Write into `keys` and `values`.",
            lambda query, *rest: attend_once(query * len(query) ** 0.5, *rest): (
                "Divide the scores by the square root of the head size, before the softmax."
            ),
        },
        hint="Write row `position` of both caches. Then score the rows up to it, and average their values.",
    ),
    Exercise(
        name="16-rms-norm",
        solution=rms_norm,
        returns="an FP16 tensor shaped like `x`",
        trial=_try_norm,
        cases=[
            _norm_case([[1, 7], [-2, 2]], 1e-5, [[0.2, 1.4], [-1.0, 1.0]]),
            _norm_case([[4096, -28672]], 1e-5, [[0.2, -1.4]]),
            _norm_case([[1, -1], [0, 0]], 3.0, [[0.5, -0.5], [0.0, 0.0]]),
        ],
        fresh_case=_fresh_rows,
        tolerance=4e-3,
        mistakes={
            _widens_too_late: "The square overflowed. Go to FP32 before you square.",
            _over_all_rows: "Each row is a token, and gets its own mean: use `mean(-1, keepdim=True)`.",
            lambda x, epsilon: rms_norm(x, epsilon).float(): "The next layer takes FP16. Convert back.",
            lambda x, epsilon: rms_norm(x, 0): "Add `epsilon` to the mean, under the root.",
        },
        hint="Convert to FP32, divide each row by the root of its mean square plus `epsilon`, convert back.",
    ),
    Exercise(
        name="16-conversations",
        solution=conversations_that_fit,
        returns="a whole number",
        cases=[
            Case((_SMOL, 1000, 230_400_000), 10),
            Case((_SMOL, 1000, 230_399_999), 9),
            Case((_config(32, 4096, 32, 8), 8192, 60 * 2**30), 60),
            Case((_SMOL, 256, 1000), 0),
        ],
        fresh_case=_fresh_budget,
        mistakes={
            _keys_for_every_head: "Heads share their keys and values: count `num_key_value_heads`.",
            lambda config, length, free: conversations_that_fit(config, length, 2 * free): (
                "That is twice too many. A token has a key and a value, and an FP16 number has two bytes."
            ),
            lambda config, length, free: -conversations_that_fit(config, length, -free): (
                "Part of a cache is of no use. Round down."
            ),
        },
        hint="A cache has layers × 2 × key-value heads × cache_length × head size numbers, of 2 bytes each.",
    ),
]
