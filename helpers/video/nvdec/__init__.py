"""Decoding on the GPU's own decoders, through PyNvVideoCodec. The frames never visit the host."""

from helpers.video.nvdec.batching import nvdec_batches

__all__ = ["nvdec_batches"]
