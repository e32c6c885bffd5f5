"""Passes: each finds one kind of fault that keeps a model from becoming an engine, and rewrites it."""
