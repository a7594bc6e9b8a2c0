"""Imports the user's modules in a new process, to see how they are before a script changes them.

That process has the caller's environment, so a module that picks a device picks the caller's. Such
a value then counts as unchanged, and each worker computes its own, under its own mask.

The import must not harm what the caller's own import has made. A module that empties its output
folder as it is imported would now delete the script's results. Python's audit events announce each
write, deletion and subprocess before it happens. So the import of a module that `fn` does not need
is stopped at the first of them, and workers then leave that module out. A module that `fn` needs
has to be imported in full, and the files that it changes are noted, for a warning. Native code
raises no audit events, so what it writes by itself goes unseen.
"""

import atexit
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, NoReturn

from ...system import tree
from ...system.cuda import device_count
from ...system.file_io import anonymous_file
from ...system.launch import Spawned, with_hash_seed
from ...system.modules import own_file
from ...worker.program_site.procpool_tune_gpu_mask import MASKS, ORDER
from .. import seeding
from ..import_watch import ImportWatch
from ..introspection import ObjectPath
from ..job import Imports
from ..load.importing import apply_argv_and_env, import_each
from .module_diff import Outline, outline

_WRITING = os.O_WRONLY | os.O_RDWR
_DELETIONS = ("os.remove", "os.rmdir", "shutil.rmtree")
_OTHER_EFFECTS = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.exec", "os.posix_spawn"),
        "start a process",
    ),
    **dict.fromkeys(("fcntl.flock", "fcntl.lockf"), "take a lock"),
    **dict.fromkeys(("socket.bind", "socket.connect"), "use a socket"),
    **dict.fromkeys(("os.kill", "os.killpg"), "signal a process"),
    "atexit.register": "register an exit handler",
}
_CHANGES_TO_FILES = ("open", "os.rename", "os.truncate", "sqlite3.connect", *_DELETIONS)
_TEMPORARY = ("tempfile.mkdtemp", "tempfile.mkstemp")
_EVENTS = {*_OTHER_EFFECTS, *_CHANGES_TO_FILES, *_TEMPORARY, "os.mkdir"}

_NOTICE_SECONDS = 20.0
_KILL_SECONDS = 2.0


class ImportStopped(BaseException):
    """Ends an import. It is no `Exception`, so that a module's own `except` does not hide it."""


class _Effect(NamedTuple):
    """Something that an import is about to do outside its process."""

    description: str
    destroys: bool = False


class ImportGuard:
    """Stops an unneeded import before it has an effect, and notes what a needed one does to files.

    An audit hook cannot be removed, so this is for a process that exits after its imports.
    """

    def __init__(self, watch: ImportWatch, needed: Collection[str]) -> None:
        self.stopped: dict[str, str] = {}
        """What each module whose import was stopped was about to do."""
        self.temporary_names: set[str] = set()
        """The names of the files and folders that `tempfile` has made."""
        self._changes_to_files: dict[str, dict[_Effect, None]] = {}
        self._watch = watch
        self._needed = needed
        self._created: set[str] = set()

    def destructive(self) -> dict[str, list[str]]:
        """Returns all that a needed module did to existing files, for each that destroyed one."""
        return {
            module: [effect.description for effect in effects]
            for module, effects in self._changes_to_files.items()
            if any(effect.destroys for effect in effects)
        }

    def start(self) -> None:
        register = atexit.register

        def audited_register(function: Any, /, *arguments: object, **named: object) -> Any:
            # weakref's handler removes a module's own temporary folders, and none of the script's.
            if getattr(function, "__module__", None) != "weakref":
                self._audit("atexit.register", ())
            return register(function, *arguments, **named)

        atexit.register = audited_register
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or threading.current_thread() is not threading.main_thread():
            return
        if event in _TEMPORARY:
            self.temporary_names.add(os.path.basename(os.fsdecode(arguments[0])))
            return
        running = self._watch.running
        # Only the user's own code is guarded. A library's import is taken to be safe to repeat.
        if not running or not running[-1].is_own or not (effect := self._effect(event, arguments)):
            return
        if not any(entry.module in self._needed for entry in running):
            for entry in running:
                self.stopped.setdefault(entry.module, effect.description)
            raise ImportStopped(effect.description)
        if event in _CHANGES_TO_FILES:
            self._changes_to_files.setdefault(running[-1].module, {})[effect] = None

    def _effect(self, event: str, arguments: tuple[Any, ...]) -> _Effect | None:
        """Describes an audit event, or returns None if it can harm nothing that existed before."""
        if event in _OTHER_EFFECTS:
            return _Effect(_OTHER_EFFECTS[event])
        # `tempfile` announces a new file by opening its folder.
        if event == "open" and (not arguments[2] & _WRITING or os.path.isdir(arguments[0])):
            return None
        if event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):
            # This is one step of an `rmtree`, whose own event came first.
            return None
        if event == "os.rename":
            paths = [path for path in map(self._existed, arguments[:2]) if path]
            return _Effect(f"move or replace {' and '.join(paths)}", True) if paths else None
        if (path := self._existed(arguments[0])) is None or event == "os.mkdir":
            return None
        if event in _DELETIONS:
            return _Effect(f"delete {path}", True)
        if event == "os.truncate" or (event == "open" and arguments[2] & os.O_TRUNC):
            return _Effect(f"overwrite {path}", destroys=os.path.getsize(path) > 0)
        return _Effect(f"write to {path}")

    def _existed(self, given: object) -> str | None:
        """Returns the path, if it leads to a file or a folder that these imports did not create."""
        if not isinstance(given, str | bytes | os.PathLike):
            return None
        path = os.path.abspath(os.fsdecode(given))
        if not os.path.lexists(path):
            self._created.add(path)
        is_stored = os.path.isfile(path) or os.path.isdir(path)
        is_ours = path in self._created or "__pycache__" in path or path.startswith("/dev/std")
        return os.fsdecode(given) if is_stored and not is_ours else None


class ModulesToImport(NamedTuple):
    """The instructions for the process that does the new import."""

    imports: Imports
    needed: Collection[str]
    """The modules that `fn` may use. The import of any other is stopped before it does harm."""
    left_out: Collection[ObjectPath]
    """Large values that `fn` does not use, and that need no comparing."""
    gpu_variables: Mapping[str, str]
    """The masks that CUDA is to obey there, if the imports may use a GPU."""


class FreshImport(NamedTuple):
    """The answer from the process that did the new import."""

    outline: Outline
    pid: int
    gpu_count: int | None
    """How many GPUs it could use, if it started CUDA."""
    failures: dict[str, str]
    """The error of each module whose import failed."""
    stopped: dict[str, str]
    """What each module whose import was stopped was about to do."""
    destructive: dict[str, list[str]]
    """All that a needed module did to existing files, for each that destroyed one."""
    temporary_names: set[str]
    """The names of the files and folders that `tempfile` made."""


class NoFreshImport(Exception):
    """The process that does the imports has crashed, or has run out of time."""


def import_afresh(
    wanted: ModulesToImport, timeout: float, say: Callable[[str], None]
) -> FreshImport:
    """Imports the modules in a new process, and describes them. It leaves no process behind."""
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
    """Runs the imports in a child, and kills all that they start, even if the caller is killed."""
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
    """Gives the masks to the driver alone. Python code, as in torch's count, sees the caller's."""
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
        apply_argv_and_env(imports)
        _pin_driver(wanted.gpu_variables)
        multiprocessing.set_start_method(None, force=True)
        (watch := ImportWatch()).start()
        (guard := ImportGuard(watch, wanted.needed)).start()
        with seeding.noting_seeds(watch):
            failures = import_each(imports.modules, watch)
        stopped = {name: why for name, why in guard.stopped.items() if name in imports.modules}
        loaded = [name for name in imports.files if own_file(name) and name not in stopped]
        failures = {name: why for name, why in failures.items() if name not in guard.stopped}
        described = outline(loaded, wanted.left_out)
        found = FreshImport(
            described,
            os.getpid(),
            device_count(),
            failures,
            stopped,
            guard.destructive(),
            guard.temporary_names,
        )
        with open(descriptor, "wb") as file:
            pickle.dump(found, file)
        # An exit handler might remove what the caller still needs.
        os._exit(0)
    finally:
        os._exit(1)
