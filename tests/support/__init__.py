"""Helpers for tests. Workers import some of them, so they stay light."""
