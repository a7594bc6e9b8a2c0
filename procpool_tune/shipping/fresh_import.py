"""Imports the user's modules in a new process, to see how they are before a script changes them.

That process has the caller's environment, and so the same GPUs. What it computes as the caller did
is left for each worker to compute, under its own mask.
"""

import multiprocessing
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from ..slot.isolation.imports import ImportWatch
from ..slot.job import Imports
from ..slot.state.places import Place
from ..slot.world.importing import import_each, take_surroundings
from ..system import tree
from ..system.hashing import with_hash_seed
from ..system.launch import Spawned
from ..system.modules import own_file
from ..system.shared import anonymous_file
from .outline import Outline, outline

_NOTICE_SECONDS = 20.0


class FreshImport(NamedTuple):
    outline: Outline
    failures: dict[str, str]
    """Why each module that could not be imported could not."""


class NoFreshImport(Exception):
    pass


def import_afresh(
    imports: Imports, left_out: Collection[Place], timeout: float, say: Callable[[str], None]
) -> FreshImport:
    with open(anonymous_file("procpool_tune-outline"), "rb") as answer:
        marker = os.urandom(8).hex()
        child = Spawned(
            _import_and_answer,
            (os.getpid(), answer.fileno(), imports, left_out),
            name="procpool_tune-imports",
            env=with_hash_seed({**os.environ, tree.MARKER: marker}),
            fds=(answer.fileno(),),
        )
        try:
            ended = _wait(child, min(timeout, _NOTICE_SECONDS))
            if not ended and timeout > _NOTICE_SECONDS:
                say("Waiting for a new process to import your modules, as workers will.")
                ended = _wait(child, timeout - _NOTICE_SECONDS)
        finally:
            code = child.end()
            if code or not os.fstat(answer.fileno()).st_size:
                tree.kill_strays(child.process.pid, marker)
        if not ended:
            raise NoFreshImport(f"it took over startup_timeout={timeout:g} s")
        if code or not os.fstat(answer.fileno()).st_size:
            raise NoFreshImport(f"the process ended with code {code}")
        answer.seek(0)
        return FreshImport(*pickle.load(answer))


def _wait(child: Spawned, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        try:
            # Each call begins with short sleeps, and so sees an exit sooner than one long call.
            child.process.wait(min(left, 0.01))
        except subprocess.TimeoutExpired:
            continue
        return True
    return False


def _import_and_answer(
    parent: int, descriptor: int, imports: Imports, left_out: Collection[Place]
) -> None:
    tree.die_with_parent(parent)
    tree.adopt_orphans()
    take_surroundings(imports)
    multiprocessing.set_start_method(None, force=True)
    (watch := ImportWatch()).start()
    failures = import_each(imports.modules, watch)
    loaded = [name for name in imports.files if own_file(name) and name in sys.modules]
    with open(descriptor, "wb") as file:
        pickle.dump((outline(loaded, left_out), failures), file)
    for process in tree.descendants() if tree.has_children() else ():
        tree.send(process.pid)
    # An exit handler might remove what the caller still needs.
    os._exit(0)
