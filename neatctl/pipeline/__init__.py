"""Stages, their memory contracts, the planner and the runner."""
