"""Makes a fork of a keeper, or of a template, into a worker."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from ..model.status import JOB_SIGNALS
from ..system import resources, tree
from .runner import WorkerSetup

STACK_DUMP_SIGNAL = signal.SIGRTMIN + 7 if hasattr(signal, "SIGRTMIN") else signal.SIGUSR2
PROGRAM_STACK_DUMP_SIGNAL = signal.SIGRTMIN + 8 if hasattr(signal, "SIGRTMIN") else signal.SIGUSR1


def fork_worker(serve: Callable[[], NoReturn]) -> int:
    """Start a process that calls `serve`, in a process group of its own. Returns its id."""
    parent = os.getpid()
    pid = os.fork()
    if pid:
        # Both sides set the group, so that it exists whichever runs first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    become_worker(parent, serve)


def become_worker(parent: int, serve: Callable[[], NoReturn]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        tree.die_with_parent(parent)
        tree.adopt_orphans()
        serve()
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(1)


def as_in_a_new_process(slot: WorkerSetup) -> None:
    """Undo what being a keeper's fork did to this process, and set up what its forks inherit."""
    job = slot.job
    resources.volunteer_for_kernel_kill()
    faulthandler.enable(slot.stacks)
    # This handler runs even while C code holds the GIL. It then lets the signal end the process.
    faulthandler.register(STACK_DUMP_SIGNAL, slot.stacks, chain=True)
    signal.set_wakeup_fd(-1)
    for number in (*JOB_SIGNALS, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Left at "spawn", a DataLoader would pickle its dataset and import the main script.
    multiprocessing.set_start_method(None, force=True)
    if any(job.caller.sources.values()):
        import linecache

        for name, lines in job.caller.sources.items():
            linecache.cache[name] = (0, None, lines, name)
