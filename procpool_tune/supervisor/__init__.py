"""The I/O around the core, which runs in the process that called `run`.

sweep.py sets a sweep up and takes it apart. loop.py then carries events to the core, and its
records and actions to the journal and the backend. The other files each serve one of those two.
"""
