"""The new editions that an upgrade left beside a learner's copies, and the notice that says so."""

import re
from html import escape
from pathlib import Path
from urllib.parse import quote

from IPython.display import display

from helpers.base.display import panel, prose
from helpers.book.lessons import PAGES, notebook_paths
from helpers.book.records.journal import learner_is_present, open_notebook

_NEW_EDITION = re.compile(r"(.+)\.new\d*\.ipynb")
_HOW = (
    "Your copy still works, and it is the one that a report grades. To change over, copy your answers "
    "into the new edition, delete your copy, and give the new one its name. To stay, delete the new one."
)


def original_of(path: Path) -> Path | None:
    """The learner's own copy, if `path` is a new edition that was put beside it."""
    found = _NEW_EDITION.fullmatch(path.name)
    if found and (name := f"{found[1]}.ipynb") in _shipped_names() and path.with_name(name).exists():
        return path.with_name(name)
    return None


def is_page_or_new_edition(path: Path) -> bool:
    found = _NEW_EDITION.fullmatch(path.name)
    return path.name in PAGES or bool(found and f"{found[1]}.ipynb" in _shipped_names())


def _shipped_names() -> set[str]:
    return {path.name for path in notebook_paths()}


def waiting_editions(folder: Path) -> dict[Path, Path]:
    """The learner's copies, each with the latest new edition beside it."""
    editions = sorted(folder.glob("*.new*.ipynb"), key=lambda path: (len(path.name), path.name))
    return dict(sorted({original: path for path in editions if (original := original_of(path))}.items()))


def show_new_editions(only_of: Path | None = None) -> None:
    waiting = {own: new for own, new in waiting_editions(Path()).items() if only_of in (None, own)}
    if not waiting:
        return
    title = "A new edition waits" if len(waiting) == 1 else f"{len(waiting)} new editions wait"
    lines = [f"{new.name} is beside your {own.name}." for own, new in waiting.items()]
    links = "".join(
        f"<div>{link(new.name)} is beside your {link(own.name)}.</div>" for own, new in waiting.items()
    )
    display(panel("neutral", title, "\n".join([*lines, _HOW]), f"{links}<div>{prose(_HOW)}</div>"))


def show_edition_of_this_notebook() -> None:
    if learner_is_present():
        show_new_editions(original_of(open_notebook()) or open_notebook())


def link(notebook: str, text: str = "") -> str:
    return f'<a href="{quote(notebook)}">{escape(text or notebook)}</a>'
