"""Settles who has a standby: its worker, which begins it, or the supervisor, which takes it back.

There is one ticket in a pipe for each, and a read is atomic.
"""

import os

_BYTES = 8


def issue(pipe: int, serial: int) -> None:
    os.write(pipe, serial.to_bytes(_BYTES))


def take(pipe: int) -> int | None:
    try:
        return int.from_bytes(os.read(pipe, _BYTES)) or None
    except BlockingIOError:
        return None
