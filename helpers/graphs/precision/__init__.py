"""Precision lives in the graph's types: a strongly typed engine takes its types from the graph."""
