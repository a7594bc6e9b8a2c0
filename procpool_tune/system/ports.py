"""Picks ports that look free, without opening any."""

import contextlib
import os
from pathlib import Path

# Below the range that the kernel hands out to outgoing connections.
_PORTS = range(15_000, 29_000)


def unused_ports(count: int) -> list[int]:
    """Starting at random makes a clash with another sweep on the machine unlikely."""
    taken = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError):
            rows = Path(table).read_text().splitlines()[1:]
            taken |= {int(row.split()[1].rpartition(":")[2], 16) for row in rows}
    start = int.from_bytes(os.urandom(4))
    candidates = (_PORTS[(start + n) % len(_PORTS)] for n in range(count + len(taken)))
    return [port for port in candidates if port not in taken][:count]
