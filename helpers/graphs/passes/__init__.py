"""Rewrites for faults that keep an exported model from becoming an engine. Each file mends one."""

from helpers.graphs.io.node_writer import FULL_PRECISION
from helpers.graphs.passes.findings import BakedBatch, Fault, Padding
from helpers.graphs.passes.pipeline import find_faults, mend

__all__ = ["FULL_PRECISION", "BakedBatch", "Fault", "Padding", "find_faults", "mend"]
