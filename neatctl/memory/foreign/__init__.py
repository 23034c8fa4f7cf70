"""Memory that something else owns, such as numpy or FFmpeg, viewed as tensors."""
