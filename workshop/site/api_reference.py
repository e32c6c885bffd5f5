"""A Sphinx extension that adds the signature and docstring of each name that docs/api.md lists."""

import importlib
import inspect
import re
from collections import defaultdict

from docutils import nodes
from docutils.utils import new_document
from myst_parser.parsers.sphinx_ import MystParser
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

PAGE = "docs/api"
ROW = re.compile(r"^\| `(?P<module>helpers[\w.]*)` \|(?P<names>.*?)\|", re.MULTILINE)
NAME = re.compile(r"`(\w+)`")


class Markdown(SphinxDirective):
    """Our docstrings are Markdown, and autodoc would read them as reStructuredText."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        document = new_document(self.state.document["source"], self.state.document.settings)
        MystParser().parse("\n".join(self.content), document)
        return document.children


def mark_as_markdown(
    app: Sphinx, kind: str, name: str, thing: object, options: object, lines: list[str]
) -> None:
    if any(lines):
        lines[:] = [".. markdown::", "", *(f"   {line}" for line in lines), ""]


def directive(module: str, name: str) -> str:
    thing = getattr(importlib.import_module(module), name)
    if inspect.isclass(thing):
        members = "   :members:\n   :undoc-members:\n   :special-members: __call__\n"
        return f".. autoclass:: {module}.{name}\n{members}"
    if callable(thing):
        return f".. autofunction:: {module}.{name}\n"
    return f".. autodata:: {module}.{name}\n   :no-value:\n"  # A path's value would be the builder's.


def link_names(row: re.Match[str]) -> str:
    links = NAME.sub(rf"{{py:obj}}`\1 <{row['module']}.\1>`", row["names"])
    return f"| `{row['module']}` |{links}|"


def add_reference(app: Sphinx, page: str, source: list[str]) -> None:
    if page != PAGE:
        return
    entries: dict[str, list[str]] = defaultdict(list)
    for module, names in ROW.findall(source[0]):
        entries[module] += (directive(module, name) for name in NAME.findall(names))
    sections = (
        "\n".join([f"### `{module}`", "```{eval-rst}", *each, "```"]) for module, each in entries.items()
    )
    source[0] = "\n\n".join([ROW.sub(link_names, source[0]), "## Reference", *sections])


def setup(app: Sphinx) -> None:
    app.setup_extension("sphinx.ext.autodoc")
    app.add_directive("markdown", Markdown)
    app.connect("autodoc-process-docstring", mark_as_markdown)
    app.connect("source-read", add_reference)
