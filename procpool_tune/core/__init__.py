"""The sweep's decisions, as a state machine with no I/O. sweep.py is the place to start."""
