"""Imports the user's modules in a new process, to see how they are before a script changes them.

That process has the caller's environment, so a module that picks a device picks the caller's. Such
a value then counts as unchanged, and each worker computes its own, under its own mask.
"""

import multiprocessing
import os
import pickle
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, NoReturn

from ..slot.isolation import unseeded
from ..slot.isolation.imports import ImportWatch
from ..slot.job import Imports
from ..slot.startup.procpool_tune_gpu_mask import MASKS, ORDER
from ..slot.state.places import Place
from ..slot.world.importing import import_each, take_surroundings
from ..system import tree
from ..system.cuda import device_count
from ..system.hashing import with_hash_seed
from ..system.launch import Spawned
from ..system.modules import own_file
from ..system.shared import anonymous_file
from .import_guard import ImportGuard
from .outline import Outline, outline

_NOTICE_SECONDS = 20.0
_KILL_SECONDS = 2.0


class ModulesToImport(NamedTuple):
    imports: Imports
    needed: Collection[str]
    """The modules that `fn` may use. The import of any other is stopped before it does harm."""
    left_out: Collection[Place]
    """Large values that `fn` does not use, and that need no comparing."""
    gpu_variables: Mapping[str, str]
    """The masks that CUDA is to obey there, if the imports may use a GPU."""


class FreshImport(NamedTuple):
    outline: Outline
    pid: int
    gpu_count: int | None
    """How many GPUs it could use, if it started CUDA."""
    failures: dict[str, str]
    """Why each module that could not be imported could not."""
    stopped: dict[str, str]
    """What each module whose import was stopped was about to do."""
    destructive: dict[str, str]
    """What each of the needed modules has destroyed, if anything."""


class NoFreshImport(Exception):
    """The process that does the imports has crashed, or has run out of time."""


def import_afresh(
    wanted: ModulesToImport, timeout: float, say: Callable[[str], None]
) -> FreshImport:
    with open(anonymous_file("procpool_tune-outline"), "rb") as answer:
        marker = os.urandom(8).hex()
        child = Spawned(
            _watch_import,
            (os.getpid(), answer.fileno(), wanted),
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
            child.process.terminate()
            code = child.end(grace=_KILL_SECONDS)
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


def _watch_import(caller: int, descriptor: int, wanted: ModulesToImport) -> None:
    """Run the imports in a child, and kill all that they start, even if the caller is killed."""
    awaited = {signal.SIGCHLD, signal.SIGTERM}
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, awaited)
    tree.die_with_parent(caller, signal.SIGTERM)
    tree.adopt_orphans()
    watcher = os.getpid()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        tree.die_with_parent(watcher)
        _import_and_answer(descriptor, wanted)
    code = 1
    while signal.sigwait(awaited) == signal.SIGCHLD:
        if (reaped := os.waitpid(child, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(reaped[1])
            break
    while tree.has_children():
        for process in tree.descendants():
            tree.send(process.pid)
        os.wait()
    os._exit(code if code >= 0 else 128 - code)


def _pin_driver(variables: Mapping[str, str]) -> None:
    """Give the masks to the driver alone. Python code, such as torch's count, sees the caller's."""
    held = {name: value for name, value in variables.items() if name in (*MASKS, ORDER)}
    putenv = os.putenv
    for name, value in held.items():
        putenv(name, value)
    if held:
        # Otherwise a module that sets the mask itself would undo this.
        os.putenv = lambda name, value: putenv(name, held.get(os.fsdecode(name), value))


def _import_and_answer(descriptor: int, wanted: ModulesToImport) -> NoReturn:
    try:
        imports = wanted.imports
        take_surroundings(imports)
        _pin_driver(wanted.gpu_variables)
        multiprocessing.set_start_method(None, force=True)
        (watch := ImportWatch()).start()
        (guard := ImportGuard(watch, wanted.needed)).start()
        with unseeded.noting_seeds(watch):
            failures = import_each(imports.modules, watch)
        stopped = {name: why for name, why in guard.stopped.items() if name in imports.modules}
        loaded = [name for name in imports.files if own_file(name) and name not in stopped]
        failures = {name: why for name, why in failures.items() if name not in guard.stopped}
        described = outline(loaded, wanted.left_out)
        found = described, os.getpid(), device_count(), failures, stopped, guard.destructive
        with open(descriptor, "wb") as file:
            pickle.dump(found, file)
        # An exit handler might remove what the caller still needs.
        os._exit(0)
    finally:
        os._exit(1)
