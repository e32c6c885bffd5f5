"""The book as a static site. From the project's folder: sphinx-build -c workshop/site . site"""

import shutil
import sys
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

sys.path.append(str(Path(__file__).parent))

project = html_title = "trtlab"
extensions = ["myst_nb", "api_reference"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "notebooks/*.ipynb", "docs/**.md"]
exclude_patterns = ["notebooks/my_progress.ipynb"]  # It shows one learner's results.

nb_execution_mode = "off"  # The site shows the stored outputs, which the tests hold to real runs.
myst_heading_anchors = 4
myst_enable_extensions = ["dollarmath", "html_image"]
myst_dmath_allow_space = False
html_math_renderer = "mathml"  # Browsers typeset it themselves. MathJax would come from the network.
highlight_language = "text"

add_module_names = False
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
python_maximum_signature_line_length = 90
python_use_unqualified_type_names = True

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["book.css"]
html_show_copyright = False
html_copy_source = False

NOT_PAGES = {"my_progress.ipynb": "../docs/progress.md", "colab.ipynb": "path:colab.ipynb"}
"""Where a link to each leads instead: to a page of the manual, or to a download."""

NAVIGATION = """
```{toctree}
:caption: Lessons
:glob:
:hidden:
notebooks/welcome
notebooks/[0-9]*
```

```{toctree}
:caption: Manual
:glob:
:hidden:
docs/*
CHANGELOG
```
"""


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Added here so that the pages stay plain Markdown. NAME.md leads to those in NAME/, in its own order."""
    if page == root_doc:
        source[0] += NAVIGATION
    elif nested := sorted(Path(app.srcdir, page).glob("*.md")):
        names = sorted((f"{path.parent.name}/{path.name}" for path in nested), key=source[0].find)
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *names, "```"])


def redirect_links(app: Sphinx, page: str, source: list[str]) -> None:
    for notebook, target in NOT_PAGES.items():
        source[0] = source[0].replace(f"]({notebook})", f"]({target})")


def write_formula(page: HTML5Translator, formula: nodes.Element) -> None:
    display = "block" if isinstance(formula, nodes.math_block) else "inline"
    page.body.append(convert(formula.astext(), display=display))
    raise nodes.SkipNode


def add_front_page(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("source-read", redirect_links)
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
    app.connect("build-finished", add_front_page)
