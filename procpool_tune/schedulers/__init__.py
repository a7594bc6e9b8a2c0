"""Decides how long each trial runs."""
