"""Addresses, compares and restores Python objects. The caller and its workers both use it."""
