"""Mechanisms of the operating system, the GPU driver and the interpreter, one to a file.

Calls that only Linux has belong here, as do other projects' private names (internals.py). Workers
import these modules as they start, so psutil and other slow imports are made inside the functions
that need them.
"""
