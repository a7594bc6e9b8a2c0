"""Decides which of the pool's GPUs are used, and by how many trials at once."""
