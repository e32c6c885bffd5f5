"""A learner's copy of a lesson must run after an upgrade, so lessons may import only what stays."""

import ast
import importlib
import re
from pathlib import Path

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

ROOT = Path(__file__).parents[2]
ROWS = re.findall(r"^\| `(helpers[\w.]*)` \|(.*?)\|", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
PUBLIC = {(module, name) for module, names in ROWS for name in re.findall(r"`(\w+)`", names)}


def test_every_listed_name_exists():
    assert PUBLIC
    assert [
        (module, name) for module, name in PUBLIC if not hasattr(importlib.import_module(module), name)
    ] == []


def test_every_listed_function_and_class_has_a_docstring_for_the_reference():
    things = {name: getattr(importlib.import_module(module), name) for module, name in PUBLIC}
    # A dataclass with no docstring is given its signature as one.
    assert [
        name for name, thing in things.items() if (thing.__doc__ or f"{name}(").startswith(f"{name}(")
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_imports_only_listed_names(path):
    cells = (cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code")
    tree = ast.parse("\n".join(map(TransformerManager().transform_cell, cells)))
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    used = {
        (node.module, alias.name)
        for node in imports
        for alias in node.names
        if node.module.startswith("helpers")
    }
    assert used - PUBLIC == set()
