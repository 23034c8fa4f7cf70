"""Records of a run: its copies, its timeline and its counters."""
