"""As many calls as fit in about a second, whatever the model's size."""

from collections.abc import Callable

from helpers.measure import time_calls

_BUDGET_MS = 1000
_FEWEST, _MOST = 3, 50


def calls_to_make(call: Callable[[], object]) -> int:
    """It makes one call to find out."""
    return min(max(int(_BUDGET_MS / time_calls(call, warmup=0, runs=1).median_ms), _FEWEST), _MOST)


def median_ms(call: Callable[[], object]) -> float:
    runs = calls_to_make(call)
    return time_calls(call, warmup=runs // 5, runs=runs).median_ms
