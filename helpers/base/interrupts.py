"""Ctrl-C, SIGTERM and SIGHUP: each stops a job in the same way, and only where it is safe to."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

Handler = Callable[[int, FrameType | None], Any]

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_held: list[int] = []


@contextmanager
def on_stop(handler: Handler) -> Iterator[None]:
    """Handle all three signals in the block, but for any that is ignored, as under `nohup`."""
    heard = [number for number in _STOPS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    with _handling(heard, handler):
        yield


@contextmanager
def held_interrupts() -> Iterator[list[int]]:
    """Put off a KeyboardInterrupt until the block ends. Blocks may nest.

    For steps that must not be left half done, and for libraries that swallow what a callback raises.
    Yields the signals that wait, so that the block can end early, or clear them.
    """
    if threading.current_thread() is not threading.main_thread():
        yield []
        return
    caught = [number for number in _STOPS if callable(signal.getsignal(number))]
    try:
        with _handling(caught, _hold):
            yield _held
    finally:
        if _held and (handler := signal.getsignal(number := _held[0])) is not _hold:
            _held.clear()
            if callable(handler):
                handler(number, None)


def _hold(number: int, frame: FrameType | None) -> None:
    _held.append(number)


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Handler) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if in_main_thread}
    try:
        for number in before:
            signal.signal(number, handler)
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
