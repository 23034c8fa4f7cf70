"""Devices that do the work of Preprocess."""
