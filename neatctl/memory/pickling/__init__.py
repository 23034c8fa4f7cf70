"""How tensors and buffers pickle, and how multiprocessing passes them without a copy."""
