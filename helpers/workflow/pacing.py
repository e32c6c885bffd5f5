"""Timing as many calls as fit in a budget, whatever the model's size."""

from collections.abc import Callable

from helpers.measure import Timing, time_calls

_FEWEST, _MOST_A_SECOND = 3, 50


def calls_to_make(call: Callable[[], object], seconds: int = 1) -> int:
    """It makes one call to find out."""
    fitting = int(1000 * seconds / time_calls(call, warmup=0, runs=1).median_ms)
    return min(max(fitting, _FEWEST), _MOST_A_SECOND * seconds)


def time_briefly(call: Callable[[], object], seconds: int = 1) -> Timing:
    runs = calls_to_make(call, seconds)
    return time_calls(call, warmup=runs // 5, runs=runs)
