"""Greedy suppression from plain operators, with tensors of fixed size.

Each iteration keeps the best box that is still alive, and drops those that overlap it. That is the
algorithm itself, so no count of boxes and no chain of overlaps can make it inexact. It needs no TopK.

A short loop is unrolled: an engine with a Loop cannot be replayed as a CUDA graph.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from helpers.graphs.io.node_writer import Writer

INT32, BOOL = ir.DataType.INT32, ir.DataType.BOOL
MOST_UNROLLED = 32  # Beyond it, a Loop that stops with the last box does less work.
_STEPS_A_ROUND = 8  # TensorRT waits for the GPU after each round of a Loop, so its body is unrolled too.
LOOP_CAVEAT = (
    f"With a limit above {MOST_UNROLLED} boxes, or a number of boxes that varies, it is a Loop. Its engine "
    "waits for the GPU and cannot be replayed as a CUDA graph, so NMS on the host may well be quicker."
)
_ZERO, _ONE, _NONE = np.int32(0), np.int32(1), np.int32(-1)


def columns(op: Writer, boxes: ir.Value) -> list[ir.Value]:
    return [op.Gather(boxes, index, axis=-1) for index in range(4)]


def from_centres(op: Writer, box: Sequence[ir.Value]) -> list[ir.Value]:
    centres, halves = box[:2], [op.Mul(size, 0.5) for size in box[2:]]
    return [
        side(centre, half) for side in (op.Sub, op.Add) for centre, half in zip(centres, halves, strict=True)
    ]


def unflipped(op: Writer, box: Sequence[ir.Value]) -> list[ir.Value]:
    return [side(box[axis], box[axis + 2]) for side in (op.Min, op.Max) for axis in (0, 1)]


def suppress(
    op: Writer,
    corners: Sequence[ir.Value],
    scores: ir.Value,
    alive: ir.Value,
    *,
    too_close: Callable[[ir.Value], ir.Value],
    slots: ir.Value,
    most: int | ir.Value,
    labels: ir.Value | None = None,
) -> ir.Value:
    """The boxes that each group keeps, best first and then -1, as int32 [batch, groups, slots].

    `corners` are four of [batch, boxes], and `scores` and `alive` are [batch, groups, boxes]. A group keeps
    at most `most`, a number or like `slots` a list of one. Boxes whose `labels` differ never meet.
    """
    area = op.Mul(op.Sub(corners[2], corners[0]), op.Sub(corners[3], corners[1]))
    every = [op.Unsqueeze(measure, axes=[1]) for measure in (*corners, area)]
    box_numbers, slot_numbers = op.count_to(op.size(scores, 2)), op.count_to(slots)
    sizes = op.size(scores, 2), [most] if isinstance(most, int) else most
    beyond, steps = (op.Cast(op.Squeeze(size, axes=[0]), to=INT32) for size in sizes)

    def step(number: ir.Value, alive: ir.Value, kept: ir.Value) -> list[ir.Value]:
        top = op.ReduceMax(op.Where(alive, scores, -np.inf), axes=[2])
        # Of equal scores the first wins, which ArgMax does not promise on every backend.
        pick = op.ReduceMin(op.Where(op.And(alive, op.Equal(scores, top)), box_numbers, beyond), axes=[2])
        found = op.Less(pick, beyond)
        place = op.Squeeze(op.Where(found, pick, _ZERO), axes=[2])
        best = [op.Unsqueeze(op.GatherElements(m, place, axis=1), axes=[2]) for m in (*corners, area)]
        dropped = too_close(_overlap(op, best, every))
        if labels is not None:
            dropped = op.And(dropped, op.Equal(labels, op.Unsqueeze(op.Gather(labels, place), axes=[2])))
        alive = op.And(alive, op.Not(op.Or(dropped, op.Equal(box_numbers, pick))))
        slot = op.And(op.Equal(slot_numbers, number), op.Less(number, steps))
        return [op.Add(number, _ONE), alive, op.Where(op.And(found, slot), pick, kept)]

    def unrolled(count: int, *state: ir.Value) -> Sequence[ir.Value]:
        return reduce(lambda state, _: step(*state), range(count), list(state))

    def one_round(*state: ir.Value) -> list[ir.Value]:
        number, alive, kept = unrolled(_STEPS_A_ROUND, *state)
        any_alive = op.Greater(op.ReduceMax(op.Cast(alive, to=INT32), keepdims=0), _ZERO)
        return [op.And(any_alive, op.Less(number, steps)), number, alive, kept]

    empty = op.Expand(_NONE, op.Concat(op.size(scores, 0), op.size(scores, 1), slots, axis=0))
    if isinstance(most, int) and most <= MOST_UNROLLED:
        return unrolled(most, op.tensor(_ZERO), alive, empty)[2]
    state = (_ZERO, INT32, 0), (alive, BOOL, 3), (empty, INT32, 3)
    return op.repeat(one_round, op.Greater(steps, _ZERO), *state)[2]


def is_looped(kept: ir.Value) -> bool:
    return (node := kept.producer()) is not None and node.op_type == "Loop"


def _overlap(op: Writer, one: Sequence[ir.Value], other: Sequence[ir.Value]) -> ir.Value:
    """IoU, in the order of ONNX Runtime's arithmetic, so that it rounds the same way."""
    sides = [op.Relu(op.Sub(op.Min(one[a + 2], other[a + 2]), op.Max(one[a], other[a]))) for a in (0, 1)]
    shared = op.Mul(*sides)
    union = op.Sub(op.Add(one[4], other[4]), shared)
    return op.Div(shared, op.Where(op.Greater(shared, 0.0), union, 1.0))
