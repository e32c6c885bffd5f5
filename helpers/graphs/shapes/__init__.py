"""The shapes in a graph, worked out without running it."""
