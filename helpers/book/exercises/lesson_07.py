"""Lesson 07: what INT8 does to a number, what an error can change, and which nodes need FP32."""

from random import Random

import onnx
import torch

from helpers.book.exercises.case_arrays import random_array
from helpers.book.exercises.exercise import Answer, Case, Exercise


def through_int8(values: torch.Tensor, peak: float) -> torch.Tensor:
    scale = peak / 127
    return (values / scale).round().clamp(-128, 127) * scale


def _fresh_values(random: Random, size: int) -> Case:
    scale = random.choice([0.1, 0.25, 0.5, 2, 3])
    levels = random_array(random, (size,), [*range(-6, 7), 60, -100, 126, 127, 128, 150, -127, -128, -129])
    # Never halfway between two levels, where valid ways to round disagree.
    levels += random_array(random, (size,), [-0.4, -0.2, 0, 0.2, 0.4])
    return Case((torch.from_numpy(levels) * scale, 127 * scale))


def could_change(logits: torch.Tensor, error: float) -> torch.Tensor:
    best, second = logits.topk(2, dim=1).values.unbind(dim=1)
    return best - second <= 2 * error


_LOGITS = torch.tensor([[9.0, 1.0, 0.0], [0.0, 5.0, 5.3], [4.0, -9.0, 3.2], [-1.0, -2.5, -8.0]])


def _fresh_logits(random: Random, size: int) -> Case:
    logits = random_array(random, (random.randint(1, size), random.randint(2, size + 1)), range(-10, 11)) / 2
    # Twice the error is never a multiple of a half, so no row ends in a tie.
    return Case((torch.from_numpy(logits), random.randrange(1, 16, 2) / 8))


def _lead(logits: torch.Tensor) -> torch.Tensor:
    return -logits.topk(2, dim=1).values.diff()[:, 0]


def nodes_to_keep(model: onnx.ModelProto, peaks: dict[str, float]) -> list[str]:
    too_large = {tensor for tensor, peak in peaks.items() if peak > 65504}
    return [node.name for node in model.graph.node if too_large & {*node.input, *node.output}]


def _try_nodes_to_keep(answer: Answer, nodes: list[str], peaks: dict[str, float]) -> list[str]:
    graph = f"g (float[4] x) => (float[?] {list(peaks)[-1]}) {{ {' '.join(nodes)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    return sorted(set(answer(model, peaks)))


def _normalization(label: str, squares: float, total: float, expected: list[str]) -> Case:
    nodes = [
        "[square] squares = Mul(x, x)",
        "[add] total = ReduceSum(squares)",
        "[root] length = Sqrt(total)",
        "[log] size = Log(total)",
        "[divide] y = Div(x, length)",
    ]
    peaks = {"squares": squares, "total": total, "length": total**0.5, "size": 16.0, "y": 1.0}
    return Case((nodes, peaks), expected, label)


def _fresh_graph(random: Random, size: int) -> Case:
    letters, tensors, nodes = iter("abcdefghij"), ["x"], []
    for number in random.sample(range(10), size + 1):
        first, second, result = random.choice(tensors), random.choice(tensors), next(letters)
        operation = random.choice(
            [f"Exp({first})", f"Mul({first}, {second})", f"Split<num_outputs=2>({first})"]
        )
        results = [result, next(letters)] if operation.startswith("Split") else [result]
        nodes.append(f"[node{number}] {', '.join(results)} = {operation}")
        tensors += results
    # From 65505 to 65519 a value rounds down to FP16's largest, so either answer could be defended.
    peaks = {name: random.choice([1.0, 40.0, 900.0, 65000.0, 65504.0, 65530.0, 1e6]) for name in tensors[1:]}
    return Case((nodes, peaks), label=f"{'; '.join(nodes)}; peaks={peaks}")


def _overflows(names: list[str], peaks: dict[str, float]) -> bool:
    return any(peaks.get(name, 0) > 65504 for name in names)


EXERCISES = [
    Exercise(
        name="07-through-int8",
        solution=through_int8,
        returns="a tensor of the same shape as `values`",
        cases=[
            Case((torch.tensor([0.2, 0.4, 1.3]), 63.5), [0.0, 0.5, 1.5]),
            Case((torch.tensor([-0.4, -63.5]), 63.5), [-0.5, -63.5]),
            Case((torch.tensor([127.0, 500.0]), 127.0), [127.0, 127.0]),
            Case((torch.tensor([-500.0]), 127.0), [-128.0]),
        ],
        fresh_case=_fresh_values,
        mistakes={
            lambda values, peak: (values * 127 / peak).round() * peak / 127: (
                "A value beyond the peak does not fit in a byte. Clamp it."
            ),
            lambda values, peak: (values * 127 / peak).clamp(-128, 127).to(torch.int8) * peak / 127: (
                "A conversion to an integer type cuts the fraction off. Round to the nearest first."
            ),
            lambda values, peak: (values * 127 / peak).round().clamp(-128, 127): (
                "That is QuantizeLinear alone. DequantizeLinear multiplies by the scale again."
            ),
            lambda values, peak: (values * 127 / peak).round().clamp(-127, 127) * peak / 127: (
                "Nearly. A signed byte goes down to -128."
            ),
        },
        hint="The scale is peak / 127. Divide by it, round, clamp to -128..127, and multiply by it.",
    ),
    Exercise(
        name="07-could-change",
        solution=could_change,
        returns="a tensor with a boolean for each row",
        cases=[
            Case((_LOGITS, 0.1), [False, False, False, False]),
            Case((_LOGITS, 0.5), [False, True, True, False]),
            Case((_LOGITS, 1.0), [False, True, True, True]),
            Case((torch.tensor([[4.0, 5.0]]), 0.5), [True]),
        ],
        fresh_case=_fresh_logits,
        mistakes={
            lambda logits, error: _lead(logits) <= error: (
                "The best score can fall by the error while the second rises by as much."
            ),
            lambda logits, error: _lead(logits) > 2 * error: "Those are the safe rows. Invert the test.",
            lambda logits, error: logits.amax(dim=1) - logits.amin(dim=1) <= 2 * error: (
                "Compare with the second best score, not the worst."
            ),
            lambda logits, error: _lead(logits) < 2 * error: (
                "Nearly. Both scores can become 4.5, and of equal scores `argmax` picks the first. Use `<=`."
            ),
        },
        hint="`logits.topk(2, dim=1).values` holds each row's two best scores. Compare their gap.",
    ),
    Exercise(
        name="07-nodes-to-keep",
        solution=nodes_to_keep,
        returns="a list of the nodes' names",
        trial=_try_nodes_to_keep,
        cases=[
            _normalization("everything fits", 900.0, 3600.0, []),
            _normalization("the total overflows", 65025.0, 260100.0, ["add", "log", "root"]),
            _normalization("the squares do too", 1e6, 4e6, ["add", "log", "root", "square"]),
            _normalization("the total is 65504, FP16's largest", 16376.0, 65504.0, []),
        ],
        fresh_case=_fresh_graph,
        mistakes={
            lambda model, peaks: [n.name for n in model.graph.node if _overflows(n.output, peaks)]: (
                "A reader in FP16 gets the tensor through a cast, which overflows. Keep the readers too."
            ),
            lambda model, peaks: [n.name for n in model.graph.node if _overflows(n.input, peaks)]: (
                "The node that writes the large tensor must be in FP32 too."
            ),
            lambda model, peaks: [tensor for tensor, peak in peaks.items() if peak > 65504]: (
                "Those are tensors. `keep_fp32` takes the names of nodes."
            ),
        },
        hint="Keep a node if any name in `node.input` or `node.output` has a peak above 65504.",
    ),
]
