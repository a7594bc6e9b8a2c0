"""Keeps one trial from changing what the next one finds."""
