"""Code that runs at the start of every Python program that a trial launches.

This folder is put on such a program's PYTHONPATH. The program may live in another environment, with
an older Python and without procpool_tune, so these files use the standard library alone.
"""
