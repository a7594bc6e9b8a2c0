"""Stands in for standard streams that a daemon or cron job was started without."""

import contextlib
import os
import threading
from collections.abc import Iterator

_lock = threading.Lock()
_users = 0
_filled: list[int] = []


@contextlib.contextmanager
def standard_descriptors_filled() -> Iterator[None]:
    """A journal or a socket would otherwise get their numbers, and with them stray output."""
    global _users
    with _lock:
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            _filled.append(descriptor)
        os.close(descriptor)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            while _filled and not _users:
                os.close(_filled.pop())
