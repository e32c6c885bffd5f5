"""Making a node follow the batch, where a constant held it at the size that it was exported with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from helpers.graphs.io.node_writer import Writer
from helpers.graphs.shapes.tracing import RECURRENT, STATES, Trace

Shape = tuple[int, ...]
GROWTH = 7  # Seldom a factor of another dimension, so a wrong shape does not fit by chance.
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Where", "Max", "Min", "And", "Or"}
_SHAPE_INPUT = {"Reshape": 1, "Expand": 1, "Resize": 3}


@dataclass
class Follower:
    """`small` is a trace at the baked size, and `large` at `GROWTH` times that."""

    model: ir.Model
    read_batch: Callable[[Writer], ir.Value]
    baked: int
    small: Trace
    large: Trace

    def rewrite(self, node: ir.Node) -> bool:
        """Whether the node had to be changed."""
        if node.op_type == "Expand" and self._expand_one_item(node):
            return True
        if len(node.inputs) > _SHAPE_INPUT.get(node.op_type, math.inf):
            return self._reshape(node) if node.op_type == "Reshape" else self._stretch(node)
        return node.op_type in {"Concat", *_BROADCASTING, *RECURRENT} and self._companions(node)

    def _axis(self, value: ir.Value | None) -> int | None:
        return grown_axis(self.small[value].dims, self.large[value].dims)

    def _reshape(self, node: ir.Node) -> bool:
        data, target = node.inputs
        axis, asked = self._axis(data), self.large[target].content
        before, after = self.small[data].shape, self.small[node.outputs[0]].shape
        if axis is None or asked is None or before is None or after is None:
            return False
        earlier = self.small[target].content
        if earlier is None or not np.array_equal(asked, earlier):  # It follows the batch already.
            return False
        place = _place_of_batch(before, axis, after, self.baked)
        free = asked.tolist().index(-1) if -1 in asked else None
        if place is None or asked[place] <= 0:
            return False
        if free is not None and after[free:] == before[axis:] and len(before) > axis + 1:
            return False  # The -1 is the batch, as in [batch, 48] to [1, -1, 48].
        op = Writer(self.model, node)
        entry: int | ir.Value
        if place == axis and after[place] == before[axis]:
            entry = 0  # Copies the input's dimension.
            node.attributes.pop("allowzero", None)
        else:
            entry = -1 if free is None else self._multiple(op, after[place])
        self._set_entry(op, node, place, entry)
        return True

    def _stretch(self, node: ir.Node) -> bool:
        data, target = node.inputs[0], node.inputs[_SHAPE_INPUT[node.op_type]]
        axis, before, asked = self._axis(data), self.small[data].dims, self.large[target].content
        if axis is None or asked is None or not before or len(asked) != len(before):
            return False
        if asked[axis] != before[axis] or (node.op_type == "Expand" and asked[axis] == 1):
            return False
        op = Writer(self.model, node)
        self._set_entry(op, node, axis, self._multiple(op, int(asked[axis])))
        return True

    def _expand_one_item(self, node: ir.Node) -> bool:
        """PyTorch expands a recurrent layer's first state to the batch, even if it has a batch of its own."""
        data, target = node.inputs
        few, many = (trace[target].content for trace in (self.small, self.large))
        if few is None or many is None or self.baked == 1:
            return False
        axis = grown_axis(few.tolist(), many.tolist())
        if axis is None or not self._is_repeated(data, axis, len(few)):
            return False
        node.replace_input_with(0, Writer(self.model, node).Gather(data, [0], axis=axis))
        return True

    def _is_repeated(self, value: ir.Value | None, axis: int, rank: int) -> bool:
        """Whether it has the baked batch, with no sign that its items differ as those of `arange` do."""
        _, dims, content = self.large[value]
        if not dims or len(dims) != rank or dims[axis] != self.baked:
            return False
        return content is None or bool((content == content.take([0], axis)).all())

    def _companions(self, node: ir.Node) -> bool:
        """Grow what meets the batch but was made for one size of it: a class token, a first hidden state."""
        leader = next((value for value in node.inputs if self._axis(value) is not None), None)
        axis, dims = self._axis(leader), self.small[leader].dims
        if axis is None or not dims or dims[axis] != self.baked:
            return False
        if node.op_type == "Concat" and axis == (node.attributes.get_int("axis") or 0) % len(dims):
            return False
        if node.op_type in _BROADCASTING and self.baked == 1:
            return False
        changed = False
        companions = STATES if node.op_type in RECURRENT else slice(None)
        for index, value in list(enumerate(node.inputs))[companions]:
            if self._is_repeated(value, axis, len(dims)):
                op = Writer(self.model, node)
                ones = [1] * len(dims)
                shape = op.Where(np.arange(len(dims)) == axis, self._multiple(op, self.baked), ones)
                node.replace_input_with(index, op.Expand(op.Gather(value, [0], axis=axis), shape))
                changed = True
        return changed

    def _multiple(self, op: Writer, size: int) -> ir.Value:
        """What was `size` at the baked batch."""
        return op.Mul(self.read_batch(op), size // self.baked)

    def _set_entry(self, op: Writer, node: ir.Node, place: int, entry: int | ir.Value) -> None:
        """Give the node a shape of its own, since others may share the one that it has."""
        target = node.inputs[index := _SHAPE_INPUT[node.op_type]]
        asked = self.small[target].content
        assert target is not None and asked is not None
        chosen = np.arange(len(asked)) == place
        if isinstance(entry, int) and ir.convenience.get_const_tensor(target) is not None:
            node.replace_input_with(index, op.tensor(np.where(chosen, entry, asked)))
        else:
            node.replace_input_with(index, op.Where(chosen, entry, target))


def grown_axis(before: Sequence | None, after: Sequence | None) -> int | None:
    pairs = enumerate(zip(before or (), after or (), strict=False))
    grown = [axis for axis, (a, b) in pairs if isinstance(a, int) and a and b == a * GROWTH]
    return grown[0] if len(grown) == 1 else None


def _place_of_batch(before: Shape, axis: int, after: Shape, baked: int) -> int | None:
    """The axis that holds the batch once `before`, which has it on `axis`, is reshaped to `after`."""
    first = math.prod(before[:axis])
    last = first * before[axis] // baked  # The axis may hold the batch times something, in either order.
    starts = [math.prod(after[:place]) for place in range(len(after))]
    for place, start in enumerate(starts):
        if after[place] == baked and first <= start <= last:
            return place
    holding = [p for p, start in enumerate(starts) if start <= first and after[p] % baked == 0]
    if baked == 1 and len(after) > 1 and starts[-1] == first:
        return len(after) - 2  # A batch of 1 lies between two axes. It joins the rows, not the features.
    return holding[-1] if holding else None
