"""Decides which config each trial gets."""
