"""Reads and writes a sweep's folder: the journal, the lock, trials' logs and checkpoints.

The journal is the only source of truth, and everything else in the folder is either named by it or
can be rebuilt from it. journal.py writes it and reader.py reads it. model/layout.py says where each
file is.
"""
