"""Weights on disk: our own format, and MMDetection's checkpoints."""

from helpers.solov2.weights.files import save_weights

__all__ = ["save_weights"]
