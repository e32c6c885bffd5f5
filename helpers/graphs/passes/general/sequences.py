"""TensorRT has only tensors. Python's lists export as sequences, and `None` as an optional.

Each node that makes a sequence becomes a SequenceConstruct. Its readers then take the tensors from that,
and it is left with none.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from helpers.graphs.io.inference import constant
from helpers.graphs.io.inlining import Copier
from helpers.graphs.io.node_writer import Writer
from helpers.graphs.passes.lowering import Lowering

Outputs = Sequence[ir.Value] | None


def maker(value: ir.Value | None) -> ir.Node | None:
    node = value.producer() if value else None
    while node is not None and node.op_type == "Identity" and node.inputs[0]:
        node = node.inputs[0].producer()
    return node


def items_of(value: ir.Value | None) -> list[ir.Value] | None:
    node = maker(value)
    known = node is not None and node.op_type in ("SequenceConstruct", "SequenceEmpty")
    return list(filter(None, node.inputs)) if node and known else None


def _sequence(op: Writer, items: Sequence[ir.Value]) -> ir.Value:
    return op.SequenceConstruct(*items) if items else op.SequenceEmpty()


def _edit(op: Writer, node: ir.Node) -> Outputs:
    inserts, items = node.op_type == "SequenceInsert", items_of(node.inputs[0])
    given = next(iter(node.inputs[1 + inserts :]), None)
    if items is None or (given is not None and constant(given) is None):
        return None
    position = len(items) - (not inserts) if (array := constant(given)) is None else array.item()
    if inserts and node.inputs[1]:
        items.insert(position, node.inputs[1])
    else:
        del items[position]
    return [_sequence(op, items)]


def _map(op: Writer, node: ir.Node) -> Outputs:
    if not (first := items_of(node.inputs[0])):
        return None
    lists = [
        items_of(v) if v and isinstance(v.type, ir.SequenceType) else [v] * len(first) for v in node.inputs
    ]
    if not all(lists):
        return None
    rows = [Copier(op).inline(node.attributes["body"].as_graph(), row) for row in zip(*lists, strict=True)]
    return [_sequence(op, column) for column in zip(*rows, strict=True)]


def _cut(node: ir.Node) -> tuple[ir.Value, ir.Value | None, int]:
    """A SplitToSequence's tensor, its sizes and its axis."""
    data, sizes = (*node.inputs, None)[:2]
    assert data is not None
    return data, sizes, node.attributes.get_int("axis", 0)


def _drops_axis(node: ir.Node) -> bool:
    """ONNX ignores `keepdims` beside a size. ORT heeds it for a size of 1, as PyTorch's `unbind` needs."""
    sizes = _cut(node)[1]
    singly = sizes is None or (sizes.shape == () and constant(sizes) == 1)
    return bool(singly) and not node.attributes.get_int("keepdims", 1)


def _split(op: Writer, node: ir.Node) -> Outputs:
    data, sizes, axis = _cut(node)
    if sizes is not None and sizes.shape and isinstance(count := sizes.shape[0], int):
        lengths: ir.Value | list[int] = op.Cast(sizes, to=ir.DataType.INT64)
    else:
        step = np.array(1) if sizes is None else constant(sizes)
        if step is None or data.shape is None or not isinstance(total := data.shape[axis], int):
            return None
        lengths = [min(step.item(), total - start) for start in range(0, total, step.item())]
        count = len(lengths)
    items = op.node("Split", [data, lengths], {"axis": axis}, count).outputs
    return [_sequence(op, [op.Squeeze(item, axes=[axis]) for item in items] if _drops_axis(node) else items)]


def _even_split(value: ir.Value | None) -> ir.Node | None:
    """The SplitToSequence that cuts it into pieces of one length, whose number may be dynamic."""
    if (node := maker(value)) is None or node.op_type != "SplitToSequence":
        return None
    return node if (sizes := _cut(node)[1]) is None or sizes.shape == () else None


def _pieces(op: Writer, split: ir.Node) -> tuple[ir.Value, ir.Value]:
    """The length of a piece, and their number."""
    data, sizes, axis = _cut(split)
    step = op.tensor(1) if sizes is None else op.Cast(sizes, to=ir.DataType.INT64)
    return step, op.Div(op.Add(op.Gather(op.Shape(data), axis), op.Sub(step, 1)), step)


def _length(op: Writer, node: ir.Node) -> Outputs:
    if split := _even_split(node.inputs[0]):
        return [_pieces(op, split)[1]]
    return None if (items := items_of(node.inputs[0])) is None else [op.tensor(len(items))]


def _item(op: Writer, node: ir.Node) -> Outputs:
    sequence, position = node.inputs
    if split := _even_split(sequence):
        (data, _, axis), (step, count) = _cut(split), _pieces(op, split)
        index = op.Mod(op.Reshape(op.Cast(position, to=ir.DataType.INT64), [1]), count)
        if _cut(split)[1] is None or _drops_axis(
            split
        ):  # A Gather takes a position that comes with the data.
            piece = op.Gather(data, index, axis=axis)
            return [op.Squeeze(piece, axes=[axis]) if _drops_axis(split) else piece]
        return [op.Slice(data, op.Mul(index, step), op.Mul(op.Add(index, 1), step), [axis])]
    if not (items := items_of(sequence)):
        return None
    if (fixed := constant(position)) is not None:
        return [items[fixed.item()]]
    if items[0].shape is None or any(item.shape != items[0].shape for item in items):
        return None
    return [op.Gather(op.Concat(*(op.Unsqueeze(item, axes=[0]) for item in items), axis=0), position)]


def _concatenate(op: Writer, node: ir.Node) -> Outputs:
    axis, stacks = node.attributes["axis"].as_int(), node.attributes.get_int("new_axis")
    if items := items_of(node.inputs[0]):
        return [
            op.Concat(*(op.Unsqueeze(item, axes=[axis]) if stacks else item for item in items), axis=axis)
        ]
    split = maker(node.inputs[0])
    if split is None or split.op_type != "SplitToSequence" or (data := _cut(split)[0]).shape is None:
        return None
    rank = len(data.shape)
    source = _cut(split)[2] % rank
    if not _drops_axis(split):
        return [data] if not stacks and axis % rank == source else None
    axis %= rank if stacks else rank - 1
    order = [other for other in range(rank) if other != source]
    stacked = op.Transpose(data, perm=[*order[:axis], source, *order[axis:]])
    if stacks:
        return [stacked]
    shape = op.Concat(op.Shape(stacked, end=axis), [-1], op.Shape(stacked, start=axis + 2), axis=0)
    return [op.Reshape(stacked, shape)]


def _content(op: Writer, node: ir.Node) -> Outputs:
    """OptionalGetElement or OptionalHasElement, where the graph shows whether there is one."""
    value = next(iter(node.inputs), None)
    if (source := maker(value)) is not None and source.op_type == "Optional":
        value = next(iter(source.inputs), None)
    elif value is not None and (value.type is None or isinstance(value.type, ir.OptionalType)):
        return None
    if node.op_type == "OptionalHasElement":
        return [op.tensor(value is not None)]
    return None if value is None else [value]


_TENSORS = "done on plain tensors"
LOWERINGS = (
    Lowering(("SequenceInsert", "SequenceErase"), _TENSORS, _edit),
    Lowering(("SplitToSequence",), "a Split", _split),
    Lowering(("SequenceMap",), "its body, unrolled for each tensor", _map),
    Lowering(("SequenceLength",), "the number of tensors", _length),
    Lowering(("SequenceAt",), "the tensor that it picks", _item),
    Lowering(("ConcatFromSequence",), "a Concat of plain tensors", _concatenate),
    Lowering(("OptionalGetElement", "OptionalHasElement"), _TENSORS, _content),
)
