"""From the ranges that were given to a range for every input, and on to TensorRT's profile."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from helpers.engines.shape_ranges import ShapeRange, Shapes
from helpers.errors import InputError
from helpers.graphs.io.tensor_specs import InputShapes, TensorSpec
from helpers.graphs.shapes.formulas import evaluate, meaning, terms
from helpers.graphs.shapes.size_faults import SizeFault

Sizes = dict[str, tuple[int, ...]]
"""The (min, opt, max) of dimensions, by label."""
Guess = Callable[[TensorSpec, int], tuple[int, ...] | None]
_LARGEST_SIZE = 2**31 - 1


def given_sizes(specs: Sequence[TensorSpec], shapes: Shapes) -> Sizes:
    sizes: Sizes = {}
    for spec in specs:
        if spec.name in shapes and all(len(shape) == len(spec.shape or ()) for shape in shapes[spec.name]):
            by_axis = list(zip(*shapes[spec.name], strict=True))
            sizes = {label: by_axis[axis] for axis, label in spec.labels.items()} | sizes
    return sizes


def settle(
    specs: Sequence[TensorSpec], sizes: Sizes, guess: Guess, seen: Sizes | None = None
) -> tuple[dict[str, ShapeRange], list[str]]:
    """A range for each input that `sizes` and `guess` settle, and the labels that were guessed.

    Dimensions of one name share a range, and a name that is a formula of others is worked out. `seen`
    holds the sizes of real inputs, which come before any guess.
    """
    places = {label: (spec, axis) for spec in reversed(specs) for axis, label in spec.labels.items()}
    labels = list(dict.fromkeys(label for spec in specs for label in spec.labels.values()))
    formulas = {label: meaning(label, labels) for label in labels if terms(meaning(label, labels))}
    formulas = _mask_lengths(specs) | formulas
    following = {label for label, formula in formulas.items() if sizes.keys() & terms(formula)}
    plain = {label: size for label, size in (seen or {}).items() if label not in following}
    sizes, guessed = plain | sizes, []
    for label, size in ((seen or {}) | sizes).items():
        sizes |= _solve(formulas[label], size, sizes) if label in formulas else {}
    for label in sorted(labels, key=formulas.__contains__):
        if label in formulas and label not in sizes:
            # A name that shows only inside formulas, as in `2*half`, is guessed as well.
            for term in terms(formulas[label]):
                if term not in sizes and (likely := guess(*places[label])):
                    sizes[term] = likely
                    guessed.append(term)
            ends = [evaluate(formulas[label], _end(sizes, end)) for end in range(3)]
            if len(worked_out := tuple(size for size in ends if size is not None)) == 3:
                sizes[label] = worked_out
        if label not in sizes and (likely := guess(*places[label])):
            sizes[label] = likely
            guessed.append(label)
    settled = [spec for spec in specs if sizes.keys() >= set(spec.labels.values())]
    ranges = {s.name: ShapeRange(*(s.shape_at(_end(sizes, e)) or () for e in range(3))) for s in settled}
    return ranges, guessed


def is_cache(spec: TensorSpec) -> bool:
    return bool(re.search(r"(^|[_./])(past|(kv|k|v)?cache)", spec.name, re.IGNORECASE))


def _mask_lengths(specs: Sequence[TensorSpec]) -> dict[str, str]:
    """A decoder's mask covers its cache and its new tokens, even where the exporter gave it a name apart."""
    by_name = {spec.name: spec.labels for spec in specs}
    mask, new = (by_name.get(name, {}).get(1, "") for name in ("attention_mask", "input_ids"))
    past = {label for spec in filter(is_cache, specs) for axis, label in spec.labels.items() if axis}
    if len(past) != 1 or mask in (new, *past) or not all(map(str.isidentifier, (mask, new, *past))):
        return {}
    return {mask: f"{past.pop()} + {new}"}


def decoder_guess(specs: Sequence[TensorSpec]) -> Guess:
    """Ranges for a decoder with a KV cache, which is of no use at one length. Other models get none."""
    labels = [label for spec in specs for label in spec.labels.values()]
    caches = filter(is_cache, specs)
    lengths = {label for spec in caches for axis, label in spec.labels.items() if not spec.is_batch(axis)}
    one_token = any(label.replace(" ", "").endswith("+1") for label in labels)

    def guess(spec: TensorSpec, axis: int) -> tuple[int, ...] | None:
        label = spec.labels[axis]
        if not lengths:
            return None
        if spec.is_batch(axis):
            return 1, 1, 1
        if "encoder" in label or "encoder" in spec.name:
            return 1, 16, 32
        if label in lengths:  # A decoder that can read a prompt starts with an empty cache.
            return int(one_token), 16, 32
        return (1, 1, 1) if one_token else (1, 1, 8)

    return guess


def complete_shapes(specs: Sequence[TensorSpec], shapes: Shapes) -> dict[str, ShapeRange]:
    """`shapes`, and the ranges of the dynamic inputs that follow from them."""
    ranges, _ = settle(specs, given_sizes(specs, shapes), decoder_guess(specs))
    return {s.name: ranges[s.name] for s in specs if s.dynamic and s.name in ranges} | dict(shapes)


def shapes_at_ends(specs: Sequence[TensorSpec], profile: Shapes) -> list[InputShapes]:
    """The dynamic inputs' shapes at OPT, then at MIN and MAX where those differ."""
    names = [spec.name for spec in specs if spec.dynamic and spec.name in profile]
    ends = dict.fromkeys(tuple(tuple(profile[name][end]) for name in names) for end in (1, 0, 2))
    return [dict(zip(names, shapes, strict=True)) for shapes in ends]


def working_ranges(fault: SizeFault, specs: Sequence[TensorSpec], profile: Shapes) -> dict[str, ShapeRange]:
    """The nearest ranges at which the graph works, for the inputs that need another."""

    def nearest(label: str, size: int) -> int:
        return fault.sizes.get(label) or size + -size % fault.multiples.get(label, 1)

    def rounded(spec: TensorSpec, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(nearest(spec.labels.get(axis, ""), size) for axis, size in enumerate(shape))

    touched = (spec for spec in specs if {*fault.multiples, *fault.sizes} & {*spec.labels.values()})
    return {spec.name: ShapeRange(*(rounded(spec, end) for end in profile[spec.name])) for spec in touched}


def value_ranges(names: Sequence[str], examples: Sequence[Mapping[str, Any]]) -> dict[str, ShapeRange]:
    """The range of each named input's values over the examples. The first example is the usual one."""
    ranges = {}
    for name in names:
        if rows := [tuple(map(int, e[name].reshape(-1).tolist())) for e in examples if name in e]:
            columns = list(zip(*rows, strict=False))
            ranges[name] = ShapeRange(tuple(map(min, columns)), rows[0], tuple(map(max, columns)))
    return ranges


def add_profile(network: Any, config: Any, shapes: Shapes) -> None:
    """For a shape tensor, the range is that of its values."""
    inputs = {tensor.name: tensor for tensor in map(network.get_input, range(network.num_inputs))}
    check_names(shapes, inputs)
    profile = network.builder.create_optimization_profile()
    for name, tensor in inputs.items():
        declared = tuple(tensor.shape)
        by_value = tensor.is_shape_tensor and -1 not in declared
        template = (-1,) * math.prod(declared) if by_value else declared
        if name in shapes:
            check_range(name, template, shapes[name], least=-_LARGEST_SIZE if by_value else 0)
            (profile.set_shape_input if by_value else profile.set_shape)(name, *shapes[name])
        elif -1 in template:
            fact = "is a shape tensor" if by_value else f"has the dynamic shape {declared}"
            raise missing_profile(name, template, fact)
    if shapes:
        config.add_optimization_profile(profile)


def check_names(shapes: Shapes, inputs: Collection[str]) -> None:
    if unknown := sorted(shapes.keys() - set(inputs)):
        raise InputError(f"The model has no input named {unknown[0]!r}. Its inputs are {list(inputs)}.")


def missing_profile(name: str, template: tuple[int, ...], fact: str) -> InputError:
    example = ":".join("x".join(str(n if d == -1 else d) for d in template) for n in (1, 4, 8))
    return InputError(
        f"Input {name!r} {fact}, so it needs an optimization profile: "
        f"`shapes` in Python, or in a shell such as --shape {name}:{example}"
    )


def check_range(name: str, declared: tuple[int, ...], shapes: ShapeRange, least: int = 0) -> None:
    for shape in shapes:
        if len(shape) != len(declared) or any(d not in (-1, n) for d, n in zip(declared, shape, strict=True)):
            raise InputError(f"Input {name!r} has the shape {declared}, which {shape} does not fit.")
    if not all(least <= low <= best <= high for low, best, high in zip(*shapes, strict=True)):
        raise InputError(f"The shapes of input {name!r} must keep MIN <= OPT <= MAX in every dimension.")
    if any(size > _LARGEST_SIZE for size in shapes[-1]):
        raise InputError(
            f"The largest shape of input {name!r} is too large: a size is at most {_LARGEST_SIZE:,}."
        )


def _solve(formula: str, wanted: tuple[int, ...], sizes: Sizes) -> Sizes:
    """Sizes for the formula's unknown names that give it the wanted range. All but the first become 1."""
    unknown = [term for term in terms(formula) if term not in sizes]
    if not unknown:
        return {}
    found: Sizes = dict.fromkeys(unknown[1:], (1, 1, 1))
    solution = []
    for end, size in enumerate(wanted):
        at_0, at_1 = (evaluate(formula, _end(sizes | found, end) | {unknown[0]: n}) for n in (0, 1))
        if at_0 is None or at_1 is None or at_1 <= at_0:
            return {}
        solution.append(max((size - at_0) // (at_1 - at_0), 0))
    return found | {unknown[0]: tuple(solution)}


def _end(sizes: Sizes, end: int) -> dict[str, int]:
    return {label: size[end] for label, size in sizes.items()}
