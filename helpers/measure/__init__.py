"""Timing and parity."""

from helpers.measure.parity import compare_outputs
from helpers.measure.timing import Timing, time_calls

__all__ = ["Timing", "compare_outputs", "time_calls"]
