"""`from trtlab import record, time_calls`, for a notebook that has a `helpers` module of its own."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

_MODULES = {"record": "helpers.book", "time_calls": "helpers.measure"}
_FOLDER = Path(__file__).parent
_ours: dict[str, ModuleType] = {}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'trtlab' has no attribute {name!r}")
    found = importlib.util.find_spec("helpers")
    if found and found.origin == str(_FOLDER / "helpers" / "__init__.py"):
        return getattr(importlib.import_module(_MODULES[name]), name)
    theirs = _swap_helpers(_ours)
    try:
        sys.path.insert(0, str(_FOLDER))
        importlib.import_module("helpers")
        del sys.path[0]
        return getattr(importlib.import_module(_MODULES[name]), name)
    finally:
        _ours.update(_swap_helpers(theirs))


def _swap_helpers(modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Put these in the place of the loaded `helpers` and its submodules, and return those."""
    loaded = {
        name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "helpers"
    }
    sys.modules.update(modules)
    return loaded
