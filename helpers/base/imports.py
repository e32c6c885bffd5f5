"""Waiting less for large libraries to load and unload."""

import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn


@contextmanager
def lasting_imports() -> Iterator[None]:
    """What the block makes lives until the process ends, so the garbage collector never scans it.

    It would scan PyTorch's objects again and again while they load, and once more at exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def on_first_use(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports each of these names from its module when it is asked for."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return find


def skip_url_grammar() -> None:
    """Call it before jsonschema loads. It takes over a second for a grammar that Jupyter has no use for."""
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def skip_teardown(status: int) -> NoReturn:
    """End the process. Python would free each object and unload each library, which takes longer."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
