"""What runs in the child processes. Each module has a `probe()`, made of `check` blocks.

A module imports its libraries inside a check, so that a failed import is that check's result.
"""
