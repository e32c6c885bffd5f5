"""Tables and panels, in HTML for the browser and in plain text for everything else."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

from tabulate import tabulate

Tone = Literal["neutral", "good", "bad"]
_COLOURS: dict[Tone, str] = {"neutral": "#7a869a", "good": "#2e9e4f", "bad": "#d9453d"}
QUOTED_CODE = re.compile(r"(?<![\w`])`([^`\s](?:[^`\n]*[^`\s])?)`(?!`)")
"""Code between backticks, as our messages write it. A linker's `name' is not."""


@dataclass(frozen=True, repr=False)
class Rich:
    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def prose(text: str) -> str:
    """Our own sentences as HTML, with `quoted code` set as code. For a user's text, use `escape`."""
    return QUOTED_CODE.sub(r"<code>\1</code>", escape(text)).replace("\n", "<br>")


def first_of(names: Iterable[str], most: int) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def listing(text: str) -> str:
    """A report for a terminal, as HTML. It is all in a code font, so `quoted code` gets bold."""
    marked = QUOTED_CODE.sub(r"<b>\1</b>", escape(text).replace("\n", "<br>"))
    return f'<pre class="tex2jax_ignore mathjax_ignore">{marked}</pre>'


def table(rows: Iterable[Sequence[object]], headers: Sequence[str] = ()) -> Rich:
    """A table to end a cell with. Format numbers first: each value is shown as `str` gives it."""
    cells = [[str(value) for value in row] for row in rows]

    def html_row(tag: str, values: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag} style=text-align:left>{escape(v)}</{tag}>' for v in values)}</tr>"

    body = "\n".join(html_row("td", row) for row in cells)
    # Rules and padding would make a row's text depend on the widest timing in its column.
    text = tabulate(cells, headers, tablefmt="plain", disable_numparse=True)
    return Rich(text, f"<table><thead>{html_row('th', headers)}</thead><tbody>\n{body}\n</tbody></table>")


def panel(tone: Tone, title: str, text: str = "", html: str | None = None) -> Rich:
    """A marked box of prose. `html`, already escaped, stands for `text` in a browser."""
    colour = _COLOURS[tone]
    style = f"border-left:4px solid {colour};background:{colour}1a;padding:6px 12px;margin:4px 0"
    body = f"<div>{prose(text)}</div>" if html is None else html
    return Rich(
        f"{title}\n{text}".strip(),
        f'<div class="tex2jax_ignore mathjax_ignore" style="{style}"><b>{prose(title)}</b>{body}</div>',
    )
