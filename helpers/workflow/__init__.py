"""A model's way to an engine: one preparation, and above it the work of each command."""
