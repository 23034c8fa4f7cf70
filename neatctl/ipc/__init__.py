"""Buffers and tensors between processes: channels and pickling."""
