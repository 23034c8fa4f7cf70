"""Segments, buffers, tensors, images and pools."""
