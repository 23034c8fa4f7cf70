"""Many sources over a Ray cluster. Ray is imported only when a run starts."""
