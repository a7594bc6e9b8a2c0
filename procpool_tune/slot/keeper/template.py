"""For `warm_start`: a process that does the imports once, runs no trial, and forks workers."""

import contextlib
import gc
import importlib
import os
import socket
from typing import NoReturn

from ...system import forking, internals, tree
from ...system.channel import Channel
from ...system.modules import is_standard
from .. import wire
from ..job import Job
from ..worker.birth import as_in_a_new_process, become_worker, fork_worker
from ..worker.runner import WorkerSetup


def is_wanted(job: Job, gpus: tuple[str, ...]) -> bool:
    options = job.options
    if options.preload is None or options.is_warm_on_request:
        return options.preload is not None
    modules = (*options.preload, *job.caller.imports.modules)
    saves_time = any(not is_standard(m) and not m.startswith("procpool_tune") for m in modules)
    return saves_time and not gpus and job.caller.rerun is None


def serve(slot: WorkerSetup, link: socket.socket, keeper: int) -> NoReturn:
    """Fork a worker for each request, and tell the keeper its id and then its exit code."""
    tree.die_with_parent(keeper)
    as_in_a_new_process(slot.job)
    request = _next_request(link)
    quiet = os.dup(1)
    os.dup2(request.output, 1)
    os.dup2(request.output, 2)

    leftovers = None if slot.job.options.is_warm_on_request else forking.Leftovers()

    def after_the_imports() -> NoReturn:
        # Nothing may return or raise from here into a script that is being run again.
        try:
            _fork_workers(slot, link, request, quiet, leftovers)
        except BaseException as error:
            _give_up(link, f"its imports raised {type(error).__name__}")

    try:
        slot.world.enter(after_the_imports)
    except BaseException as error:
        _give_up(link, f"its imports raised {type(error).__name__}")


def _fork_workers(
    slot: WorkerSetup,
    link: socket.socket,
    request: wire.StartWorker,
    quiet: int,
    leftovers: forking.Leftovers | None,
) -> NoReturn:
    for name in slot.job.options.preload or ():
        # A function may try an import that it can do without.
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    os.dup2(quiet, 1)
    os.dup2(quiet, 2)
    os.close(quiet)
    if obstacle := forking.hazard(leftovers):
        _tell(link, wire.CannotFork(obstacle, is_the_worker=True))
        # The keeper closes it once it knows this process for the worker, and so heeds its exit.
        link.recv(1)
        become_worker(slot, request, os.getppid(), leave=link.close)
    # The first worker to exit would otherwise remove a temporary folder that the next one needs.
    internals.keep_finalizers_from_running_at_exit()
    # A collection would touch, and so copy, every page that a worker shares with this process.
    gc.freeze()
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
