"""For `warm_start`: a process that does the imports once, runs no trial, and forks workers."""

import contextlib
import gc
import importlib
import json
import os
import socket
import weakref
from typing import NoReturn

from ...system import tree
from ...system.channel import Channel
from ..worker.runner import Inheritance, as_in_a_new_process, fork_worker


def serve(slot: Inheritance, link: socket.socket, keeper: int) -> NoReturn:
    """Fork a worker for each request, and tell the keeper its id and then its exit code."""
    tree.die_with_parent(keeper)
    as_in_a_new_process(slot.job)
    channel, output = _next_request(link)
    quiet = os.dup(1)
    os.dup2(output, 1)
    os.dup2(output, 2)

    def after_the_imports() -> NoReturn:
        # Nothing may return or raise from here into a script that is being run again.
        try:
            _fork_workers(slot, link, (channel, output), quiet)
        except BaseException as error:
            _give_up(link, f"its imports raised {type(error).__name__}")

    try:
        slot.world.enter(after_the_imports)
    except BaseException as error:
        _give_up(link, f"its imports raised {type(error).__name__}")


def _fork_workers(
    slot: Inheritance, link: socket.socket, request: tuple[int, int], quiet: int
) -> NoReturn:
    from ...system.forking import hazard

    for name in slot.job.terms.preload or ():
        # A function may try an import that it can do without.
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    os.dup2(quiet, 1)
    os.dup2(quiet, 2)
    os.close(quiet)
    # The first worker to exit would otherwise remove a temporary folder that the next one needs.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    # A collection would touch, and so copy, every page that a worker shares with this process.
    gc.collect()
    gc.freeze()
    if obstacle := hazard():
        _give_up(link, obstacle)
    while True:
        worker = fork_worker(slot, *request, leave=link.close)
        for descriptor in request:
            os.close(descriptor)
        _tell(link, "started", worker)
        _tell(link, "exited", os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
        request = _next_request(link)


def _next_request(link: socket.socket) -> tuple[int, int]:
    """The worker's ends of its channel and of its output pipe."""
    _, descriptors, _, _ = socket.recv_fds(link, 1, 2)
    if not descriptors:
        os._exit(0)
    channel, output = descriptors
    return channel, output


def _give_up(link: socket.socket, reason: str) -> NoReturn:
    _tell(link, "unsafe", reason)
    os._exit(0)


def _tell(link: socket.socket, *message: object) -> None:
    Channel(link).send(json.dumps(message).encode())
