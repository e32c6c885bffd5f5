"""Finding and reading the notebooks that we ship."""

from pathlib import Path
from typing import Any

from helpers.base.files import read_json

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the notebooks inside the package; a checkout has them beside it.
_NOTEBOOKS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
WELCOME = "welcome.ipynb"
PAGES = (WELCOME, "my_progress.ipynb")
"""The notebooks that are not lessons. They show the learner's state, and hold none of their work."""


def notebook_paths() -> list[Path]:
    return sorted(_NOTEBOOKS.glob("*.ipynb"))


def lesson_paths() -> list[Path]:
    return sorted(_NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))


def code_cells(lesson: Path) -> list[dict[str, Any]]:
    cells = (cell for cell in read_json(lesson)["cells"] if cell["cell_type"] == "code")
    return [cell | {"source": "".join(cell["source"])} for cell in cells]
