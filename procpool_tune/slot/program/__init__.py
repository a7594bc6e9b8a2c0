"""Runs a program as a trial, from inside a worker."""
