"""Backends, which start workers and carry messages between them and the supervisor.

backend.py has the interface. local.py runs slots on this machine, each through slot.py, and ray/
runs a local backend with one slot in each of its Ray actors.
"""
