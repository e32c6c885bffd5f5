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
    name = _edition_of(path)
    return path.with_name(name) if name and path.with_name(name).exists() else None


def is_page_or_new_edition(path: Path) -> bool:
    return path.name in PAGES or _edition_of(path) is not None


def _edition_of(path: Path) -> str | None:
    name = (found := _NEW_EDITION.fullmatch(path.name)) and f"{found[1]}.ipynb"
    return name if name in {shipped.name for shipped in notebook_paths()} else None


def show_new_editions(only_of: Path | None = None) -> None:
    """Name the latest new edition beside each of the learner's copies."""
    oldest_first = sorted(Path().glob("*.new*.ipynb"), key=lambda path: (len(path.name), path.name))
    latest = {own: new for new in oldest_first if (own := original_of(new))}
    waiting = {own: latest[own] for own in sorted(latest) if only_of in (None, own)}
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
