"""The orders that a keeper takes."""

START = b"s"
"""Start a worker. It comes with the worker's ends of its channel and of its output pipe."""
KILL = b"k"
