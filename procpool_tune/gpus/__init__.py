"""Finds the GPUs, plans the pool on them, and watches them. It starts no CUDA."""
