"""`%needs NEED Title` as a cell's first line: the cell runs only on a machine that has NEED.

NEED may be several, as in `ort-cuda,cpp`. Elsewhere the cell shows a notice, and what it gave on a real
GPU if that was recorded with the same code and the same settings.
"""

import hashlib
import json
import re
import textwrap
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from IPython.display import display

from helpers.assets import GPU_OUTPUTS
from helpers.base.display import Rich, panel
from helpers.book.lessons import code_cells, lesson_paths
from helpers.book.runtime.changed_variables import changed_names
from helpers.book.runtime.needs import NEEDS, advice, describe, machine_has

NEEDS_LINE = re.compile(r"%needs +(?P<need>\S+) *(?P<title>.*)")
SKIP_METADATA = "trtlab_skipped"


def guard_cell(lines: list[str]) -> list[str]:
    """An IPython input transformer. It keeps the line numbers of a cell that runs."""
    found = NEEDS_LINE.match(lines[0]) if lines else None
    if not found:
        return lines
    need = found["need"]
    if NEEDS.keys() >= set(need.split(",")) and machine_has(need):
        return ["\n", *lines[1:]]
    arguments = (need, found["title"].strip(), fingerprint("".join(lines)))
    return [f"__import__('helpers.book.runtime.skipping').book.runtime.skipping.skip{arguments!r}\n"]


def fingerprint(source: str) -> str:
    """Names a cell by its code, so that a recording is never shown under code that did not make it."""
    return hashlib.sha256("".join(source.split()).encode()).hexdigest()[:16]


def skip(need: str, title: str, cell: str) -> None:
    machine_has(need)  # Raises on a misspelt need, here where the traceback points at the cell.
    missing = ",".join(part for part in need.split(",") if not machine_has(part))
    lines = [f"This step needs {describe(need)}.", f"Missing here: {advice(missing)}"]
    recording = recordings().get(cell)
    if not (recording and recording["outputs"]):
        recording = None
    elif (lesson := _lessons_by_cell().get(cell)) and (changed := changed_names(lesson)):
        names = ", ".join(f"`{name}`" for name in changed)
        lines.append(
            f"The GPU recording of this step is not shown: it was made with the lesson's own {names}."
        )
        recording = None
    else:
        lines.append(f"Below is what it gave on an {recording['card']}, recorded and not run here.")
    metadata = {SKIP_METADATA: {"need": missing, "title": title}}
    display(panel("neutral", f"Skipped: {title}", "\n".join(lines)), metadata=metadata)
    if recording:
        for bundle in recording["outputs"]:
            display(_framed(bundle, recording["card"]))


def recordings() -> dict[str, Any]:
    return json.loads(GPU_OUTPUTS.read_text(encoding="utf-8"))


@cache
def _lessons_by_cell() -> dict[str, Path]:
    return {fingerprint(cell["source"]): lesson for lesson in lesson_paths() for cell in code_cells(lesson)}


def _framed(bundle: dict[str, str], card: str) -> Rich:
    """Each output bears its own label, as the notice may have scrolled away."""
    text = bundle.get("text/plain", "")
    if "image/png" in bundle:
        body = f'<img alt="A recorded figure" src="data:image/png;base64,{bundle["image/png"].strip()}">'
    else:
        body = bundle.get("text/html") or f'<pre style="margin:0">{escape(text)}</pre>'
    label = f"RECORDING from an {card}. Not run on this machine."
    return Rich(
        textwrap.indent(text, "[recorded] "),
        '<div class="tex2jax_ignore mathjax_ignore" style="border:2px dashed #d9912b;margin:4px 0">'
        f'<div style="background:#d9912b40;padding:2px 10px"><b>{escape(label)}</b></div>'
        f'<div style="padding:6px 10px;opacity:.8;overflow-x:auto">{body}</div></div>',
    )
