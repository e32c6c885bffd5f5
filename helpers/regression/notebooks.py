"""Reading a user's notebook, and the one that a run made of it."""

import json
import warnings
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from helpers.base.files import read_json
from helpers.errors import InputError
from helpers.regression.output_limits import shorten

EXECUTED_MARK = "trtlab_executed"


def read_notebook(path: Path) -> NotebookNode:
    """A valid notebook, ready to run: without stored outputs, which would pass for this run's."""
    facts = read_json(path, "a valid notebook")
    if not isinstance(facts, dict) or type(facts.get("nbformat")) is not int:
        raise InputError(f'{path} is not a valid notebook: it must give a whole number as "nbformat".')
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for cells without ids, which it adds.
            notebook = nbformat.convert(nbformat.reader.reads(json.dumps(facts)), 4)
            nbformat.validate(notebook)
        notebook.metadata[EXECUTED_MARK] = True
        for part in (notebook, *notebook.cells):
            part.metadata.pop("papermill", None)
            if part.get("cell_type") == "code":
                part.outputs, part.execution_count = [], None
        nbformat.v4.writes(notebook).encode()
    except Exception as error:  # nbformat meets a damaged file with whatever its code happens to raise.
        reason = shorten(str(error).partition("\n")[0], 200) or type(error).__name__
        raise InputError(f"{path} is not a valid notebook: {reason}") from error
    return notebook


def read_executed(path: Path) -> NotebookNode:
    """It is not validated: a cell may display what the format does not allow."""
    return nbformat.reader.reads(path.read_text(encoding="utf-8"))


def is_from_a_run(path: Path) -> bool:
    try:
        return EXECUTED_MARK in read_json(path)["metadata"]
    except (InputError, KeyError, TypeError):
        return False
