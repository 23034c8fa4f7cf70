"""From an image to a model's input, and from its coordinates back to the image."""
