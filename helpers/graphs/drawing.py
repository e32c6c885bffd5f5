"""Pictures of small graphs, top to bottom, with matplotlib alone."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import matplotlib.pyplot as plt
import networkx as nx  # type: ignore[import-untyped, unused-ignore]
import onnx
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from helpers.errors import InputError
from helpers.graphs.io.loading import Model, load_model
from helpers.graphs.io.nodes import with_nested
from helpers.graphs.io.tensor_specs import tensor_spec

Id = TypeVar("Id", bound=Hashable)

# Lengths are in points, so that a box fits its text.
_POINTS_PER_INCH = 72
_FONT_SIZE, _LINE_HEIGHT, _PADDING, _COLUMN_GAP, _ROW_GAP = 9, 11, 4, 14, 15
_INK, _INNER_FILL, _END_FILL = "#33415c", "#dbe9fb", "#eeeeee"
_MOST_NODES = 150


class _Bend(NamedTuple):
    """Keeps a lane free where an edge passes a row."""

    edge: tuple[Hashable, Hashable]
    row: int


def draw_graph(model: Model, ax: Axes | None = None, title: str = "") -> None:
    """Draw an ONNX model's inputs, operators and outputs, with their shapes. Weights are left out."""
    graph = onnx.shape_inference.infer_shapes(load_model(model)).graph
    specs = map(tensor_spec, (*graph.input, *graph.value_info, *graph.output))
    shapes = {spec.name: spec.shape_text if spec.shape else "" for spec in specs}
    weights = {tensor.name for tensor in graph.initializer}
    operators = {index: node for index, node in enumerate(graph.node) if node.op_type != "Constant"}
    inputs = [value.name for value in graph.input if value.name not in weights]
    outputs = [value.name for value in graph.output]

    labels: dict[Hashable, str] = {("input", name): f"{name}  {shapes[name]}" for name in inputs}
    labels |= {i: f"{node.op_type}  {shapes.get(node.output[0], '')}" for i, node in operators.items()}
    labels |= {("output", name): f"{name}  {shapes[name]}" for name in outputs}

    makers: dict[str, Hashable] = {name: ("input", name) for name in inputs}
    makers |= {name: index for index, node in operators.items() for name in node.output if name}
    readers: list[tuple[str, Hashable]] = [(name, ("output", name)) for name in outputs]
    for index, node in operators.items():  # An If's branches read tensors that it does not list.
        readers += [(name, index) for inner in with_nested(node) for name in inner.input]
    edges = [(makers[name], reader) for name, reader in readers if name in makers]
    draw_layers({node: label.strip() for node, label in labels.items()}, edges, ax, title)


def draw_layers(
    nodes: Mapping[Id, str], edges: Iterable[tuple[Id, Id]], ax: Axes | None = None, title: str = ""
) -> None:
    """Draw labelled boxes joined by arrows. A label may have several lines.

    With no `ax`, the figure is made to fit. On a given `ax`, the drawing shrinks if it must.
    """
    graph = _checked_graph(nodes, edges)
    rows, routes = _arrange(graph)
    sizes: dict[Any, tuple[float, float]] = {node: (0, 0) for row in rows for node in row}
    sizes |= {node: _box_size(label) for node, label in nodes.items()}
    heights = [max(sizes[node][1] for node in row) for row in rows]
    x = _columns(rows, routes, {node: size[0] for node, size in sizes.items()})
    y: dict[Any, float] = {}
    half_row: dict[Any, float] = {}
    depth = 0.0
    for row, height in zip(rows, heights, strict=True):
        y |= dict.fromkeys(row, depth + height / 2)
        half_row |= dict.fromkeys(row, height / 2)
        depth += height + _ROW_GAP
    left = min(x[node] - sizes[node][0] / 2 for node in x)
    right = max(x[node] + sizes[node][0] / 2 for node in x)
    ax, scale = _canvas(ax, (left + right) / 2, right - left + _COLUMN_GAP, depth)
    ax.set_title(title, fontsize=11, parse_math=False)

    for node, label in nodes.items():
        width, height = sizes[node]
        fill = _INNER_FILL if graph.in_degree(node) and graph.out_degree(node) else _END_FILL
        corner = (x[node] - width / 2, y[node] - height / 2)
        ax.add_patch(FancyBboxPatch(corner, width, height, "round,pad=0,rounding_size=4", fc=fill, ec=_INK))
        ax.text(x[node], y[node], label, size=_FONT_SIZE * scale, ha="center", va="center", parse_math=False)
    for first, *bends, last in routes:
        points = [(x[bend], y[bend] + side * half_row[bend]) for bend in bends for side in (-1, 1)]
        after, before = (points[0][0], points[-1][0]) if points else (x[last], x[first])
        start = (_towards(x[first], after, sizes[first][0]), y[first] + sizes[first][1] / 2)
        end = (_towards(x[last], before, sizes[last][0]), y[last] - sizes[last][1] / 2)
        path = Path([start, *points, end])
        ax.add_patch(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=9 * scale, color=_INK))


def _checked_graph(nodes: Mapping[Id, str], edges: Iterable[tuple[Id, Id]]) -> nx.DiGraph:
    if not 0 < len(nodes) <= _MOST_NODES:
        raise InputError(f"A drawing holds 1 to {_MOST_NODES} nodes, not {len(nodes)}. Netron shows more.")
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    if unknown := [node for node in graph if node not in nodes]:
        raise InputError(f"An edge names {unknown[0]!r}, which is not among the nodes.")
    if not nx.is_directed_acyclic_graph(graph):
        raise InputError("The edges form a cycle, so the graph has no top and bottom.")
    return graph


def _arrange(graph: nx.DiGraph) -> tuple[list[list[Any]], list[list[Any]]]:
    """Return the nodes of each row, and each edge's route with a stop in every row that it passes."""
    row_of = {node: row for row, nodes in enumerate(nx.topological_generations(graph)) for node in nodes}
    for node in graph:
        if graph.out_degree(node) and not graph.in_degree(node):
            row_of[node] = min(row_of[reader] for reader in graph[node]) - 1
    routes = []
    for start, end in graph.edges:
        bends = [_Bend((start, end), row) for row in range(row_of[start] + 1, row_of[end])]
        row_of |= {bend: bend.row for bend in bends}
        routes.append([start, *bends, end])
    rows = [[node for node in row_of if row_of[node] == row] for row in range(max(row_of.values()) + 1)]
    return rows, routes


def _columns(rows: list[list[Any]], routes: list[list[Any]], widths: Mapping[Any, float]) -> dict[Any, float]:
    """Put each node as near to the middle of those that feed it as its neighbours allow."""
    steps: nx.DiGraph = nx.DiGraph([step for route in routes for step in pairwise(route)])
    steps.add_nodes_from(widths)
    x: dict[Any, float] = {}
    for row in rows:
        wanted = {node: fmean([x[above] for above in steps.predecessors(node)] or [0]) for node in row}
        edge = -float("inf")
        for node in sorted(row, key=wanted.__getitem__):
            x[node] = max(wanted[node], edge + widths[node] / 2)
            edge = x[node] + widths[node] / 2 + _COLUMN_GAP
        shift = fmean(wanted[node] - x[node] for node in row if not isinstance(node, _Bend))
        x |= {node: x[node] + shift for node in row}
    return x


def _box_size(label: str) -> tuple[float, float]:
    font, lines = FontProperties(size=_FONT_SIZE), label.split("\n")
    width = max(text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines)
    return width + 4 * _PADDING, len(lines) * _LINE_HEIGHT + 2 * _PADDING


def _canvas(ax: Axes | None, middle: float, width: float, height: float) -> tuple[Axes, float]:
    """Return axes that hold the drawing at their top, and the scale at which it fits."""
    if ax is None:
        ax = plt.figure(figsize=(width / _POINTS_PER_INCH, height / _POINTS_PER_INCH)).add_axes((0, 0, 1, 1))
    room_x, room_y = (pixels * _POINTS_PER_INCH / ax.figure.dpi for pixels in ax.bbox.size)
    scale = min(1, room_x / width, room_y / height)
    ax.set_xlim(middle - room_x / scale / 2, middle + room_x / scale / 2)
    ax.set_ylim(room_y / scale - _PADDING, -_PADDING)
    ax.set_axis_off()
    return ax, scale


def _towards(middle: float, other: float, width: float) -> float:
    """Where an arrow meets a box: straight above or below its other end, if the box is wide enough."""
    return min(max(other, middle - width / 3), middle + width / 3)
