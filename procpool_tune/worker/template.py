"""For `warm_start`: a process that does the imports once, runs no trial, and forks workers."""

import contextlib
import gc
import importlib
import json
import os
import socket
from typing import NoReturn

from ..system import tree
from ..system.channel import Channel
from .runner import Inheritance, as_in_a_new_process, fork_worker


def serve(slot: Inheritance, link: socket.socket, keeper: int) -> NoReturn:
    """Fork a worker for each request, and tell the keeper its id and then its exit code."""

    def tell(*message: object) -> None:
        Channel(link).send(json.dumps(message).encode())

    tree.die_with_parent(keeper)
    as_in_a_new_process(slot.job)
    prepared = False
    while True:
        _, descriptors, _, _ = socket.recv_fds(link, 1, 2)
        if not descriptors:
            os._exit(0)
        channel, output = descriptors
        if not prepared and (obstacle := _prepare(slot, output)):
            tell("unsafe", obstacle)
            os._exit(0)
        prepared = True
        worker = fork_worker(slot, channel, output, leave=link.close)
        os.close(channel)
        os.close(output)
        tell("started", worker)
        tell("exited", os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))


def _prepare(slot: Inheritance, output: int) -> str | None:
    from ..system.forking import hazard

    quiet = os.dup(1)
    os.dup2(output, 1)
    os.dup2(output, 2)
    try:
        slot.job.load()
        for name in slot.job.terms.preload or ():
            # A function may try an import that it can do without.
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
    except BaseException as error:
        return f"its imports raised {type(error).__name__}"
    finally:
        os.dup2(quiet, 1)
        os.dup2(quiet, 2)
        os.close(quiet)
    # A collection would touch, and so copy, every page that a worker shares with this process.
    gc.collect()
    gc.freeze()
    return hazard()
