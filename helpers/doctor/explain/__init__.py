"""Explaining an error log: the line that matters, its cause and its fix."""

from helpers.doctor.explain.explanation import explain

__all__ = ["explain"]
