"""What `neatctl doctor` and `neatctl selftest` find out about a machine. Nothing here is public."""
