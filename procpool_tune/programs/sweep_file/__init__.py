"""Sweep files, in the format of Weights & Biases."""
