"""Passes that give non-maximum suppression (NMS) a fixed output size."""
