"""What the memory layer keeps for the whole process: published layouts, observers, fork resets."""
