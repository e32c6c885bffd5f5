"""`trtlab profile` for Python."""

from helpers.workflow.profile.profiler import profile_model

__all__ = ["profile_model"]
