"""Passes that repair data types."""
