"""Passes that make dimensions dynamic."""
