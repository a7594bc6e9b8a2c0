"""Memory that processes share through a descriptor, and that vanishes with the last of them."""

import os


def anonymous_file(name: str) -> int:
    """A descriptor for a file with no path. It does not count against /dev/shm."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    import tempfile

    with tempfile.TemporaryFile(prefix=name) as file:
        return os.dup(file.fileno())
