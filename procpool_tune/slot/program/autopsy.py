"""Gets the stacks of a program's Python processes, which are about to be killed."""

import contextlib
import os
import resource
import signal
import time
from collections.abc import Callable

from ...system import tree

_MOST_PROCESSES = 4
_SECONDS_EACH = 0.2
_NO_CORE = 1
"""Unlike 0, this limit also holds where cores are piped to a crash reporter."""


def stacks_of_descendants(read_output: Callable[[], bytes]) -> bytes:
    """`read_output` gives what has been written since it was last called."""
    import psutil

    pythons = []
    # Were they running, the others would react to the first one's death.
    for process in tree.descendants():
        with contextlib.suppress(psutil.Error):
            process.suspend()
            if os.path.basename(process.exe()).startswith("python"):
                pythons.append(process)
    read_output()
    dumps = []
    for process in [p for p in pythons if not tree.is_resource_tracker(p)][:_MOST_PROCESSES]:
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            process.rlimit(
                resource.RLIMIT_CORE, (_NO_CORE, process.rlimit(resource.RLIMIT_CORE)[1])
            )
        # With PYTHONFAULTHANDLER set, this prints every thread's stack, whoever holds the GIL.
        tree.send(process.pid, signal.SIGABRT)
        tree.send(process.pid, signal.SIGCONT)
        deadline = time.monotonic() + _SECONDS_EACH
        while tree.is_alive(process) and time.monotonic() < deadline:
            time.sleep(0.002)
        if dump := read_output().partition(b"Fatal Python error: Aborted")[2].strip():
            dumps.append(b"Process %d:\n%b" % (process.pid, dump))
    return b"\n\n".join(dumps)
