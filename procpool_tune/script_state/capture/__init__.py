"""Runs in the caller, and packs `fn` with the state that it runs in. Start at build_job.py."""
