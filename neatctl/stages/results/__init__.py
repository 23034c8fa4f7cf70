"""From a model's outputs to answers."""
