"""Inference libraries, each behind the public `Runtime`."""
