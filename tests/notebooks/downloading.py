"""A pytest plugin that skips a lesson whose downloads this machine lacks, as its outputs would differ.

With TRTLAB_TEST_EXTRAS=1, as in CI, such a lesson is an error instead.
"""

import os
from functools import cache

import pytest

from helpers.book.extras.packages import EXTRAS
from helpers.book.lessons import code_cells
from helpers.book.runtime.needs import machine_has
from helpers.book.runtime.steps import NEEDS_LINE

DOWNLOADS = {*EXTRAS, "language-model"}


@cache
def lacking(lesson):
    guards = filter(None, (NEEDS_LINE.match(cell["source"]) for cell in code_cells(lesson)))
    needs = {need for guard in guards for need in guard["need"].split(",")}
    return ", ".join(sorted(need for need in needs & DOWNLOADS if not machine_has(need)))


def pytest_runtest_setup(item):
    if item.path.suffix == ".ipynb" and (needs := lacking(item.path)):
        stop = pytest.fail if os.environ.get("TRTLAB_TEST_EXTRAS") == "1" else pytest.skip
        stop(f"Run {item.path.name} once with a network: it needs {needs}.")
