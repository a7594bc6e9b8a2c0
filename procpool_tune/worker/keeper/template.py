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
from typing import Any, NoReturn

from ...model.options import Reuse, StartMode
from ...script_state import seeding
from ...script_state.load.importing import apply_argv_and_env, import_each, slot_variables_held
from ...system import forking, internals, ipc, tree
from ...system.ipc import Channel
from ...system.modules import is_standard, own_file
from .. import shutdown, wire
from ..runner import Worker, WorkerSetup
from ..shared_state import LEFT_NOTHING, NEXT_WORKER_PID, WORKER_PID
from ..startup import as_in_a_new_process, become_worker, fork_worker

_YOUR_TURN = int(signal.SIGURG)
"""Wakes the next worker. Processes ignore this signal by default, so a late one does no harm."""


class Template:
    """Make it in a new fork of the keeper, and call `serve`."""

    def __init__(
        self,
        slot: WorkerSetup,
        link: socket.socket,
        mode: StartMode,
        libraries: Sequence[str],
        learns_imports: bool,
    ) -> None:
        """`link` leads to the keeper. `libraries` is what to import in the mode of that name."""
        self._slot = slot
        self._link = link
        self._mode = mode
        self._libraries = libraries
        self._options = options = slot.job.options
        self._cells = slot.shared_state.cells
        self._forks_ahead = (
            mode is StartMode.TEMPLATE and options.reuse is not Reuse.ALWAYS and not slot.gpus
        )
        self._shared: forking.SharedResources | None = None
        """Watches the imports that have not yet been checked."""
        self._late_imports, for_workers = ipc.nonblocking()
        self._worker = Worker(slot, for_workers if learns_imports else None)
        self._to_import: list[str] = []
        self._seen_imports: set[str] = set()
        self._finalizers: list[Any] = []
        self._no_output = os.dup(1)

    def serve(self, keeper: int) -> NoReturn:
        tree.die_with_parent(keeper)
        as_in_a_new_process(self._slot)
        self._connect()
        self._shared = forking.SharedResources(self._slot.job.descriptor)
        try:
            if self._mode is StartMode.LIBRARIES:
                self._import_libraries()
                self._after_imports()
            self._slot.script_loader.enter(self._after_imports)
        except BaseException as error:
            self._give_up(f"its imports raised {type(error).__name__}")

    def _import_libraries(self) -> None:
        apply_argv_and_env(self._slot.job.caller.imports)
        with slot_variables_held(), seeding.noting_seeds(self._slot.imports):
            import_each(list(self._libraries), self._slot.imports)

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
                self._tell(wire.Reaped(code))
                self._connect()
                self._import_what_trials_did()
        except BaseException as error:
            self._give_up(f"its imports raised {type(error).__name__}")

    def _preload(self) -> None:
        with seeding.noting_seeds(self._slot.imports):
            for name in self._options.warm_start.preload:
                # A function may try an import that it can do without.
                with contextlib.suppress(ImportError):
                    importlib.import_module(name)

    def _connect(self) -> None:
        """Wait for the keeper to ask for a worker."""
        request = wire.receive_in_keeper(self._link)
        if not isinstance(request, wire.StartWorker):
            # The sweep is over, so it is time to remove the imports' temporary folders.
            for finalize in reversed(self._finalizers):
                with contextlib.suppress(Exception):
                    finalize()
            os._exit(0)
        self._worker.connect(request)

    def _get_ready_to_fork(self) -> None:
        """Does nothing if there has been no import since the last call."""
        if self._shared is None:
            return
        shared, self._shared = self._shared.found(), None
        if self._mode is not StartMode.TEMPLATE and self._options.warm_start.is_requested:
            # Only libraries have been imported, and the user has vouched for them.
            shared = None
        if any(map(shutdown.is_compressed, self._worker.open_files)):
            shared = "an import has left a compressed file open"
        if reason := forking.hazard() or shared:
            self._stop_being_a_template(reason)
        # The first worker to exit would otherwise remove a temporary folder that the next needs.
        for finalizer in internals.finalizers_due_at_exit():
            finalizer.atexit = False
            self._finalizers.append(finalizer)
        self._worker.before_forking(self._mode)

    def _run_workers(self) -> int:
        """Run one worker after another on the present sockets. Returns the last one's exit code."""
        cells = self._cells
        cells[WORKER_PID] = worker = fork_worker(self._serve_now)
        self._tell(wire.Forked())
        while True:
            cells[NEXT_WORKER_PID] = waiting = self._fork_ahead() if self._forks_ahead else 0
            code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            self._note_late_imports()
            if not waiting:
                return code
            if code or not cells[LEFT_NOTHING] or self._to_import:
                tree.send(waiting)
                os.waitpid(waiting, 0)
                return code
            cells[LEFT_NOTHING] = False
            cells[WORKER_PID] = worker = waiting
            tree.send(worker, _YOUR_TURN)

    def _fork_ahead(self) -> int:
        # The signal is blocked from the fork's first moment, so that it cannot come too early.
        internals.raw_signal.pthread_sigmask(signal.SIG_BLOCK, [_YOUR_TURN])
        pid = fork_worker(self._serve_in_turn)
        internals.raw_signal.pthread_sigmask(signal.SIG_UNBLOCK, [_YOUR_TURN])
        return pid

    def _serve_now(self) -> NoReturn:
        self._link.close()
        self._worker.serve()

    def _serve_in_turn(self) -> NoReturn:
        self._link.close()
        # The signal may also come from outside, so the board has the last word.
        while self._cells[WORKER_PID] != os.getpid():
            internals.raw_signal.sigwait([_YOUR_TURN])
        internals.raw_signal.pthread_sigmask(signal.SIG_UNBLOCK, [_YOUR_TURN])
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

    def _import_what_trials_did(self) -> None:
        if not self._to_import:
            return
        names, self._to_import = self._to_import, []
        self._shared = forking.SharedResources(self._slot.job.descriptor)
        with slot_variables_held(), self._worker.importing_in_template():
            for name in names:
                # The trials that need it will meet the same error, and report it.
                with contextlib.suppress(Exception):
                    importlib.import_module(name)

    def _stop_being_a_template(self, reason: str) -> NoReturn:
        if self._mode is StartMode.FORKED_SCRIPT:
            # Its programs will start cold, and have no use for what it has imported.
            self._give_up(reason)
        libraries = self._slot.imports.libraries.names if self._mode is StartMode.TEMPLATE else None
        self._tell(wire.CannotFork(reason, is_the_worker=True, libraries=libraries))
        # The keeper closes it once it knows this process for the worker, and so heeds its exit.
        self._link.recv(1)
        for finalizer in self._finalizers:
            finalizer.atexit = True
        become_worker(os.getppid(), self._serve_now)

    def _give_up(self, reason: str) -> NoReturn:
        self._tell(wire.CannotFork(reason))
        os._exit(0)

    def _tell(self, message: wire.FromTemplate) -> None:
        Channel(self._link).send(wire.encode(message))
