"""Finds the GPUs, plans the pool on them, watches them, and shares them with other sweeps.

Nothing here starts CUDA, which would take GPU memory in the supervisor and make it unsafe to fork.
The decisions about which trial runs where are made in core/gpus/.
"""
