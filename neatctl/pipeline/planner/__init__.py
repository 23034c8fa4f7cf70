"""Chooses the segment of each buffer, and explains each copy."""
