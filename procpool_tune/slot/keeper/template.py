"""For `warm_start`: a process that does the imports once, runs no trial, and forks workers."""

import contextlib
import gc
import importlib
import os
import socket
from typing import NoReturn

from ...system import internals, tree
from ...system.channel import Channel
from .. import wire
from ..worker.birth import as_in_a_new_process, fork_worker
from ..worker.runner import WorkerSetup


def serve(slot: WorkerSetup, link: socket.socket, keeper: int) -> NoReturn:
    """Fork a worker for each request, and tell the keeper its id and then its exit code."""
    tree.die_with_parent(keeper)
    as_in_a_new_process(slot.job)
    request = _next_request(link)
    quiet = os.dup(1)
    os.dup2(request.output, 1)
    os.dup2(request.output, 2)

    def after_the_imports() -> NoReturn:
        # Nothing may return or raise from here into a script that is being run again.
        try:
            _fork_workers(slot, link, request, quiet)
        except BaseException as error:
            _give_up(link, f"its imports raised {type(error).__name__}")

    try:
        slot.world.enter(after_the_imports)
    except BaseException as error:
        _give_up(link, f"its imports raised {type(error).__name__}")


def _fork_workers(
    slot: WorkerSetup, link: socket.socket, request: wire.StartWorker, quiet: int
) -> NoReturn:
    from ...system.forking import hazard

    for name in slot.job.options.preload or ():
        # A function may try an import that it can do without.
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    os.dup2(quiet, 1)
    os.dup2(quiet, 2)
    os.close(quiet)
    # The first worker to exit would otherwise remove a temporary folder that the next one needs.
    internals.keep_finalizers_from_running_at_exit()
    # A collection would touch, and so copy, every page that a worker shares with this process.
    gc.collect()
    gc.freeze()
    if obstacle := hazard():
        _give_up(link, obstacle)
    while True:
        worker = fork_worker(slot, request, leave=link.close)
        request.close()
        _tell(link, wire.Forked(worker))
        _tell(link, wire.Reaped(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])))
        request = _next_request(link)


def _next_request(link: socket.socket) -> wire.StartWorker:
    if not isinstance(request := wire.receive_order(link), wire.StartWorker):
        os._exit(0)
    return request


def _give_up(link: socket.socket, reason: str) -> NoReturn:
    _tell(link, wire.CannotFork(reason))
    os._exit(0)


def _tell(link: socket.socket, message: wire.FromTemplate) -> None:
    Channel(link).send(wire.encode(message))
