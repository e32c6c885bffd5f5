"""The variables of a lesson that a learner has set in their own way."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from IPython.core.inputtransformer2 import TransformerManager
from IPython.core.interactiveshell import ExecutionInfo

from helpers.book.lessons import code_cells

_HARMLESS = {"output_dir", "_"}
_OWN_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
_cells_run: list[str] = []


def note_cell(cell: ExecutionInfo) -> None:
    """For IPython's `pre_run_cell`. Its own history leaves out what some front ends run."""
    _cells_run.append(cell.raw_cell or "")


def changed_names(lesson: Path) -> list[str]:
    """The lesson's variables that were last set by a statement that the lesson does not have.

    It compares code and not values, so it holds for a model or a video, however it was brought in.
    """
    resets: dict[str, set[str]] = {}
    variables, parameters = set(_HARMLESS), set[str]()
    for cell in code_cells(lesson):
        for statement in _statements(cell["source"]):
            names = set(_assigned(statement))
            # `video = video or DEMO` keeps a learner's value, and a parameter's effects outlast its name.
            resets.setdefault(
                ast.dump(statement), (names - variables) | (names - parameters - _read(statement))
            )
            variables |= names
            if "parameters" in cell["metadata"].get("tags", ()):
                parameters |= names
    changed: set[str] = set()
    for statement in (statement for source in _cells_run for statement in _statements(source)):
        if (code := ast.dump(statement)) in resets:
            changed -= resets[code]
        else:
            changed.update(_assigned(statement))
    return sorted(changed & variables - _HARMLESS)


@cache
def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(TransformerManager().transform_cell(source)).body
    except (SyntaxError, ValueError):  # Such a cell set nothing.
        return []


def _assigned(node: ast.AST) -> Iterator[str]:
    """`shapes["x"] = ...` counts for `shapes`."""
    if isinstance(getattr(node, "ctx", None), ast.Store) and not isinstance(node, ast.Tuple | ast.List):
        while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
            node = node.value
        if isinstance(node, ast.Name):
            yield node.id
    elif not isinstance(node, _OWN_SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _assigned(child)


def _read(statement: ast.stmt) -> set[str]:
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {
        name.id for name in names if isinstance(name.ctx, ast.Load) or isinstance(statement, ast.AugAssign)
    }
