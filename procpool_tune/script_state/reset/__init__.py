"""Keeps one trial in a reused worker from changing what the next one finds."""
