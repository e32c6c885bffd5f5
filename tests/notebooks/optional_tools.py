"""A pytest plugin that lets nbval run on a machine that lacks some of the optional tools.

A step that ran for the stored outputs, and shows a notice here, must not fail. It counts as skipped.
With TRTLAB_TEST_EXTRAS=1, as in CI, it is an error instead.
"""

import os
import re

import pytest
from nbval.plugin import IPyNbCell

from helpers.book import machine_has
from helpers.book.runtime.skipping import NEEDS_LINE, SKIP_METADATA

INSTALL = re.compile(r'install_extra\("(?P<need>.+?)"\)')


def lacking(cell):
    """The needs that the cell's stored outputs met, and this machine does not."""
    if any(SKIP_METADATA in output.get("metadata", {}) for output in cell.outputs):
        return []
    found = filter(None, (NEEDS_LINE.match(cell.source), INSTALL.search(cell.source)))
    needs = [need for each in found for need in each["need"].split(",")]
    needs += ["language-model"] * ("fetch_model(" in cell.source)
    return [need for need in needs if not machine_has(need)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if not isinstance(item, IPyNbCell):
        return (yield)
    # Without TensorRT, as on a Mac, cells with no `%needs` print other things too.
    missing = ", ".join(lacking(item.cell) if machine_has("tensorrt") else ["tensorrt"])
    if missing:
        item.options["check"] = False
    yield
    if missing:
        stop = pytest.fail if os.environ.get("TRTLAB_TEST_EXTRAS") == "1" else pytest.skip
        stop(f"It ran, but its stored output needs what this machine lacks: {missing}.")
