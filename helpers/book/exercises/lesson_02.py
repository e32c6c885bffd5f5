"""Lesson 02: what goes into an engine, how it is bound, and what comes out."""

from random import Random
from typing import Any

import numpy as np
import torch

from helpers.book.exercises.case_arrays import FORMS, floats_in_memory, random_array, random_shape
from helpers.book.exercises.exercise import Answer, Case, Exercise, Facts


def preprocess(pixels: np.ndarray) -> np.ndarray:
    ink = 1 - pixels.astype(np.float32) / 255
    return ink[np.newaxis, np.newaxis]


def _try_preprocess(answer: Answer, paper: int, dots: dict[tuple[int, int], int]) -> Facts:
    pixels = np.full((28, 28), paper, np.uint8)
    for place, shade in dots.items():
        pixels[place] = shade
    is_paper = pixels == paper
    result = np.asarray(answer(pixels))
    picture = result.reshape(28, 28).astype(float)
    return Facts(
        shape=result.shape,
        type=result.dtype.name,
        dots=[picture[place] for place in dots],
        paper=np.unique(picture[is_paper]),
    )


def _fresh_scan(random: Random, size: int) -> Case:
    dots = {(random.randrange(28), random.randrange(28)): random.randrange(200) for _ in range(size)}
    paper = random.choice([255, random.randrange(200, 255)])
    listed = ", ".join(f"{shade} at [{row}, {column}]" for (row, column), shade in dots.items())
    return Case((paper, dots), label=f"paper of {paper} with {listed}")


def bindable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.float32).contiguous()


def _try_bindable(answer: Answer, values: np.ndarray, form: str) -> np.ndarray:
    result = answer(torch.from_numpy(FORMS[form](values)))
    return floats_in_memory(result.detach().cpu().numpy(), values.size)


def _held_as(form: str, values: np.ndarray) -> Case:
    return Case((values.astype(np.float32), form), values.ravel(), f"{values.tolist()} as {form}")


def _fresh_tensor(random: Random, size: int) -> Case:
    values = random_array(random, random_shape(random, 2, size + 1), range(-9, 10), int)
    return _held_as(random.choice(list(FORMS)), values)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _logits_case(rows: list[list[float]]) -> Case:
    return Case((np.array(rows, np.float32),), torch.tensor(rows).double().softmax(-1))


def _fresh_logits(random: Random, size: int) -> Case:
    rows, columns = random.randint(1, size), random.randint(2, size + 1)
    # Each row has a level of its own, and now and then one logit far below the rest.
    levels = random_array(random, (rows, 1), [0, 0, 197, -100])
    return _logits_case((levels + random_array(random, (rows, columns), [*range(-3, 4), -300])).tolist())


def _try_softmax(answer: Answer, logits: np.ndarray) -> Any:
    with np.errstate(all="ignore"):
        return answer(logits)


def _row_shares(powers: np.ndarray) -> np.ndarray:
    return powers / powers.sum(axis=-1, keepdims=True)


EXERCISES = [
    Exercise(
        name="02-preprocess",
        solution=preprocess,
        returns="a float32 array of shape (1, 1, 28, 28)",
        trial=_try_preprocess,
        cases=[
            Case(
                (255, {(3, 10): 0, (20, 5): 51}),
                Facts(shape=(1, 1, 28, 28), type="float32", dots=[1.0, 0.8], paper=[0.0]),
                "white paper, dots of 0 and 51",
            )
        ],
        fresh_case=_fresh_scan,
        mistakes={
            lambda pixels: preprocess(255 - pixels): (
                "Yours is inverted. In training, paper was 0 and ink 1."
            ),
            lambda pixels: (1 - pixels / 255)[None, None]: "Dividing bytes gives float64. Ask for float32.",
            lambda pixels: preprocess(pixels)[0, 0]: (
                "Add two dimensions in front: the batch and the channel."
            ),
            lambda pixels: preprocess(pixels) * 255: "In training, full ink was 1, not 255.",
        },
        hint="Convert to float32, map 255 to 0 and 0 to 1, then add two dimensions in front.",
    ),
    Exercise(
        name="02-bindable",
        solution=bindable,
        returns="a tensor",
        trial=_try_bindable,
        cases=[
            _held_as(form, np.array([[1, 2, 3], [4, 5, 6]]))
            for form in ("plain float32", "float64", "a transposed view", "a crop of wider rows")
        ],
        fresh_case=_fresh_tensor,
        mistakes={
            lambda tensor: tensor.float(): "A view shares the memory of the tensor it came from, in that "
            "tensor's order. `contiguous()` copies it in row order.",
            lambda tensor: tensor.contiguous(): (
                "The order is right, but each float64 is read as two float32."
            ),
            lambda tensor: tensor.float().clone(): "`clone()` keeps a transposed layout. Use `contiguous()`.",
        },
        hint="Return a tensor that is both float32 and contiguous.",
    ),
    Exercise(
        name="02-softmax",
        solution=softmax,
        returns="an array of the same shape as `logits`",
        trial=_try_softmax,
        cases=[
            _logits_case([[1, 2, 3]]),
            _logits_case([[0, 0], [0, 2]]),
            _logits_case([[200, 199]]),
            _logits_case([[200, 199], [1, 0]]),
        ],
        fresh_case=_fresh_logits,
        mistakes={
            lambda logits: _row_shares(np.exp(logits)): "exp(200) overflows float32. Subtracting a row's "
            "largest logit from that row leaves its probabilities as they are.",
            lambda logits: _row_shares(np.exp(logits - logits.max())): "Subtract each row's own maximum. The "
            "batch's maximum turns a row of small logits into 0 / 0.",
            lambda logits: softmax(logits.ravel()).reshape(logits.shape): (
                "Each row must add up to 1, not the whole batch. Use `axis=-1, keepdims=True`."
            ),
        },
        hint="In each row: subtract the maximum, take `np.exp`, and divide by the sum.",
    ),
]
