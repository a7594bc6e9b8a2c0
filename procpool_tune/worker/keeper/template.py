"""A template: a process that does a slot's imports once, runs no trial, and forks its workers.

A fork of a process that has run no trial is clean by construction, and takes milliseconds. The
template forks each worker while the one before is still running. That next worker waits until the
other has gone, and then takes over the same sockets, so neither the keeper nor the supervisor has
work to do between two trials. The template reports an exit to its keeper only when more is needed:

- the worker was killed, or has left a process or a thread behind;
- the slot has a GPU, whose memory must be seen to come back;
- there are imports to do, which count against `startup_timeout`.

Before it forks, and after every later import, it checks that forking is safe. If not, it tells its
keeper, which moves the slot to a slower `StartMode`.
"""

import contextlib
import importlib
import os
import signal
import socket
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from ...model.options import Reuse, StartMode
from ...script_state import seeding
from ...script_state.load.importing import apply_argv_and_env, import_each, slot_variables_held
from ...system import forking, internals, ipc, tree
from ...system.ipc import Channel
from ...system.modules import is_standard, own_file
from .. import shutdown, wire
from ..runner import Worker, WorkerSetup, become_worker, fork_worker, reset_after_keeper

if TYPE_CHECKING:
    from weakref import finalize

_WAKE_SIGNAL = int(signal.SIGURG)
"""Wakes the next worker. Processes ignore this signal by default, so a late one does no harm."""


class Template:
    """A template's main loop. Make it in a new fork of the keeper, and call `serve`."""

    def __init__(
        self,
        setup: WorkerSetup,
        keeper_socket: socket.socket,
        mode: StartMode,
        libraries: Sequence[str],
        learns_imports: bool,
    ) -> None:
        """`libraries` is what to import if `mode` is `StartMode.LIBRARIES`."""
        self._setup = setup
        self._keeper_socket = keeper_socket
        self._mode = mode
        self._libraries = libraries
        self._options = options = setup.job.options
        self._state = setup.shared_state
        self._forks_ahead = (
            mode is StartMode.TEMPLATE and options.reuse is not Reuse.ALWAYS and not setup.gpus
        )
        self._unchecked: forking.SharedResources | None = None
        """Watches the imports that have not yet been checked."""
        self._late_imports, for_workers = ipc.nonblocking()
        self._worker = Worker(setup, for_workers if learns_imports else None)
        self._to_import: list[str] = []
        self._seen_imports: set[str] = set()
        self._finalizers: list[finalize[..., object]] = []
        """What the imports registered to run at exit. The template runs these, and no worker."""
        self._no_output = os.dup(1)
        """The keeper's own output, which the template writes to while it has no worker."""

    def serve(self, keeper: int) -> NoReturn:
        """Do the imports, and then fork workers until the keeper, whose pid this is, has gone."""
        tree.die_with_parent(keeper)
        reset_after_keeper(self._setup)
        self._connect()
        self._unchecked = forking.SharedResources(self._setup.job.descriptor)
        try:
            if self._mode is StartMode.LIBRARIES:
                self._import_libraries()
                self._after_imports()
            self._setup.script_loader.enter(self._after_imports)
        except BaseException as error:
            self._give_up(f"its imports raised {type(error).__name__}")

    def _import_libraries(self) -> None:
        apply_argv_and_env(self._setup.job.caller.imports)
        with slot_variables_held(), seeding.noting_seeds(self._setup.imports):
            import_each(list(self._libraries), self._setup.imports)

    def _after_imports(self) -> NoReturn:
        # Nothing may return or raise from here into a script that is being run again.
        try:
            if self._mode is StartMode.LIBRARIES:
                self._worker.freeze_objects()
            else:
                self._preload()
                self._worker.prepare()
            while True:
                self._get_ready_to_fork()
                code = self._run_workers()
                self._worker.disconnect()
                os.dup2(self._no_output, 1)
                os.dup2(self._no_output, 2)
                self._send(wire.Reaped(code))
                self._connect()
                self._do_late_imports()
        except BaseException as error:
            self._give_up(f"its imports raised {type(error).__name__}")

    def _preload(self) -> None:
        with seeding.noting_seeds(self._setup.imports):
            for name in self._options.warm_start.preload:
                # A function may try an import that it can do without.
                with contextlib.suppress(ImportError):
                    importlib.import_module(name)

    def _connect(self) -> None:
        """Wait for the keeper to ask for a worker."""
        start = wire.receive_in_keeper(self._keeper_socket)
        if not isinstance(start, wire.StartWorker):
            # The sweep is over, so it is time to remove the imports' temporary folders.
            for finalizer in reversed(self._finalizers):
                with contextlib.suppress(Exception):
                    finalizer()
            os._exit(0)
        self._worker.connect(start)

    def _get_ready_to_fork(self) -> None:
        """Check that the imports since the last call have left this process safe to fork."""
        if self._unchecked is None:
            return
        shared, self._unchecked = self._unchecked.found(), None
        if self._mode is not StartMode.TEMPLATE and self._options.warm_start.is_requested:
            # Only libraries have been imported, and the user has vouched for them.
            shared = None
        if any(map(shutdown.is_compressed, self._worker.open_files)):
            shared = "an import has left a compressed file open"
        if reason := forking.hazard() or shared:
            self._fall_back(reason)
        # The first worker to exit would otherwise remove a temporary folder that the next needs.
        for finalizer in internals.finalizers_due_at_exit():
            finalizer.atexit = False
            self._finalizers.append(finalizer)
        self._worker.before_forking(self._mode)

    def _run_workers(self) -> int:
        """Run one worker after another on the present sockets. Returns the last one's exit code."""
        state = self._state
        state.worker_pid = worker = fork_worker(self._serve_now)
        self._send(wire.Forked())
        while True:
            state.next_worker_pid = waiting = self._fork_ahead() if self._forks_ahead else 0
            code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            self._note_late_imports()
            if not waiting:
                return code
            if code or not state.left_nothing or self._to_import:
                tree.send(waiting)
                os.waitpid(waiting, 0)
                return code
            state.left_nothing = False
            state.worker_pid = worker = waiting
            tree.send(worker, _WAKE_SIGNAL)

    def _fork_ahead(self) -> int:
        """Fork the next worker now. It sleeps until the running one has exited."""
        # The signal is blocked from the fork's first moment, so that it cannot come too early.
        internals.raw_signal.pthread_sigmask(signal.SIG_BLOCK, [_WAKE_SIGNAL])
        pid = fork_worker(self._serve_in_turn)
        internals.raw_signal.pthread_sigmask(signal.SIG_UNBLOCK, [_WAKE_SIGNAL])
        return pid

    def _serve_now(self) -> NoReturn:
        self._keeper_socket.close()
        self._worker.serve()

    def _serve_in_turn(self) -> NoReturn:
        self._keeper_socket.close()
        # The signal may also come from outside, so only the shared state can be trusted.
        while self._state.worker_pid != os.getpid():
            internals.raw_signal.sigwait([_WAKE_SIGNAL])
        internals.raw_signal.pthread_sigmask(signal.SIG_UNBLOCK, [_WAKE_SIGNAL])
        self._worker.serve()

    def _note_late_imports(self) -> None:
        """Choose, of the modules that a trial imported, those to import for the trials after it.

        Libraries import parts of themselves late: torch's first optimiser takes seconds for that.
        Other packages are left to each trial, which may set a variable before it imports them.
        """
        if written := ipc.drain(self._late_imports):
            for name in written.decode(errors="replace").split("\n")[:-1]:
                package = name.partition(".")[0]
                is_part_of_library = package in sys.modules and not own_file(package)
                if (is_part_of_library or is_standard(name)) and name not in self._seen_imports:
                    self._seen_imports.add(name)
                    self._to_import.append(name)

    def _do_late_imports(self) -> None:
        if not self._to_import:
            return
        names, self._to_import = self._to_import, []
        self._unchecked = forking.SharedResources(self._setup.job.descriptor)
        with slot_variables_held(), self._worker.importing_in_template():
            for name in names:
                # The trials that need it will meet the same error, and report it.
                with contextlib.suppress(Exception):
                    importlib.import_module(name)

    def _fall_back(self, reason: str) -> NoReturn:
        """Tell the keeper that forking is unsafe, and become the worker, since the imports are
        done.
        """
        if self._mode is StartMode.FORKED_SCRIPT:
            # Its programs will start cold, and have no use for what it has imported.
            self._give_up(reason)
        libraries = (
            self._setup.imports.libraries.names if self._mode is StartMode.TEMPLATE else None
        )
        self._send(wire.CannotFork(reason, is_the_worker=True, libraries=libraries))
        # Wait for the keeper to close the socket. It then knows that this process is the worker,
        # and will not miss its exit.
        self._keeper_socket.recv(1)
        for finalizer in self._finalizers:
            finalizer.atexit = True
        become_worker(os.getppid(), self._serve_now)

    def _give_up(self, reason: str) -> NoReturn:
        """Tell the keeper to start its workers without this template, and exit."""
        self._send(wire.CannotFork(reason))
        os._exit(0)

    def _send(self, message: wire.FromTemplate) -> None:
        Channel(self._keeper_socket).send(wire.encode(message))
