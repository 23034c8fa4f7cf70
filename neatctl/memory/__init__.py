"""Segments, buffers, tensors and the fused preprocessing pass."""
