"""A slot's keeper, which starts its workers, holds them to their limits, and cleans up after them.

A trial can hang while it holds the GIL, or start processes that outlive it, so the kill must come
from outside. The keeper runs none of the user's code, and so nothing that a trial does can keep it
from acting. It adopts every orphan beneath it. It sends `Exited` only when the worker and all its
descendants are gone, and it ends the whole tree when the supervisor goes, however that happens.

The keeper also chooses how workers start. It begins with the `StartMode` that the job names, and
moves to a slower one whenever its template reports that forking is unsafe.
"""

import contextlib
import os
import re
import select
import signal
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from ...model import events
from ...model.causes import Cause
from ...model.options import StartMode
from ...model.status import JOB_SIGNALS
from ...script_state.import_watch import ImportWatch
from ...script_state.job import Job
from ...script_state.load.loader import RerunScript, UnpickledScript
from ...system import ipc, resources, tree
from ...system.ipc import Channel
from ...system.modules import PACKAGE
from .. import wire
from ..program_site.procpool_tune_gpu_mask import keep_to_slot
from ..runner import (
    PROGRAM_STACK_DUMP_SIGNAL,
    STACK_DUMP_SIGNAL,
    Worker,
    WorkerSetup,
    fork_worker,
    reset_after_keeper,
)
from ..shared_state import SharedSlotState
from .limits import BlockedTime, LimitChecker
from .template import Template

_LAUNCHERS = (f"{PACKAGE}worker/runner.py", f"{PACKAGE}programs/launch.py")
"""The files that call the user's code. A stack is shown only as far out as their first frame."""
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')

_STACK_DUMP_SECONDS = 0.04
_LONGEST_STACK_DUMP_SECONDS = 1.0
_TRACKER_GRACE_SECONDS = 1.0
_TEMPLATE_EXIT_SECONDS = 1.0


def readable_stacks(dump: bytes, sources: Mapping[str, list[str]]) -> str:
    """Make faulthandler's dump read like a traceback.

    This adds each frame's source line, and drops the frames that only led up to the trial.
    `sources` has the lines of notebook cells.
    """
    if not dump:
        return ""
    import linecache

    linecache.checkcache()
    lines = []
    below_trial = False
    # faulthandler writes ASCII, with Python's escapes for the rest.
    for line in dump.decode("unicode_escape", "replace").splitlines():
        frame = _FRAME.fullmatch(line)
        below_trial = frame is not None and (below_trial or frame[1] in _LAUNCHERS)
        if below_trial or line.startswith("Extension modules:"):
            continue
        lines.append(line)
        if frame is not None:
            number = int(frame[2])
            source = sources.get(frame[1]) or linecache.getlines(frame[1])
            lines += [f"    {text.strip()}" for text in source[max(number - 1, 0) : number]]
    return "\n".join(lines).strip()


class Keeper:
    """The main loop of a keeper process. It has one thread, and at most one worker at a time."""

    def __init__(
        self, control: int, job: int, shared_state: int, root: str, gpus: tuple[str, ...]
    ) -> None:
        # A job's signals are for the supervisor to act on. This process must outlast the workers.
        for number in JOB_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        tree.adopt_orphans()
        tree.mark_descendants()
        # Python has done this already, unless a flag such as -I made it ignore PYTHONPATH.
        keep_to_slot()
        self._supervisor_pid = os.getppid()
        self._control = socket.socket(fileno=control)
        self._wakeups, self._wakeup = ipc.nonblocking()
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        self._stacks, stacks = ipc.nonblocking()
        opened, imports = Job(job), ImportWatch()
        imports.start()
        script_loader = (RerunScript if opened.caller.rerun else UnpickledScript)(opened, imports)
        self._state = SharedSlotState.mapped(shared_state)
        self._setup = WorkerSetup(
            job=opened,
            script_loader=script_loader,
            shared_state=self._state,
            lock_file=shared_state,
            imports=imports,
            stacks=stacks,
            root=Path(root),
            gpus=gpus,
        )
        os.set_inheritable(job, False)
        os.set_inheritable(shared_state, False)
        self._blocked_time = BlockedTime(self._state)
        self._limits = LimitChecker(opened.options.limits, self._state)
        self._mode = opened.options.warm_start.mode
        self._libraries: list[str] = []
        """What to import in the start mode whose template has only the libraries."""
        self._learns_imports = not opened.options.is_program
        """Whether the template is to import what trials were seen to import."""
        self._template_has_forked = False
        self._template: Channel | None = None
        self._template_pid = 0
        self._pending_start: wire.StartWorker | None = None
        """The supervisor's message, while the template has yet to fork the worker for it."""
        self._worker_pid = 0
        self._exit_code: int | None = None
        """The worker's exit code, from its exit until the supervisor has been told."""
        self._kernel_kills = 0
        """How many processes the kernel had killed for memory when the worker was asked for."""

    def serve(self) -> None:
        """Serve the supervisor until it closes its socket or dies, and then kill what is left."""
        try:
            while os.getppid() == self._supervisor_pid:
                is_busy = self._worker_pid or self._pending_start
                seconds = self._limits.seconds_to_next_check() if is_busy else 1.0
                has_message = self._wait(seconds, self._control)
                self._blocked_time.update(meant_to_sleep=seconds)
                if has_message and not self._read_from_supervisor():
                    break
                if self._exit_code is not None:
                    self._end_worker()
                elif self._worker_pid:
                    self._enforce_limits()
            self._let_template_exit()
        finally:
            self._drop_template()
            self._kill_descendants()

    def _read_from_supervisor(self) -> bool:
        """Act on one message. Returns False once the supervisor has closed its end."""
        message = wire.receive_in_keeper(self._control)
        if isinstance(message, wire.StartWorker):
            self._start(message)
        elif isinstance(message, wire.KillWorker) and (self._worker_pid or self._pending_start):
            if self._pending_start:
                # The template is still at its imports, which are what has to be killed.
                self._learns_imports &= not self._template_has_forked
                self._drop_template()
            self._end_worker()
        return message is not None

    def _start(self, start: wire.StartWorker) -> None:
        self._state.clear()
        self._kernel_kills = resources.kernel_kills()
        self._pending_start = start
        if self._mode is not StartMode.COLD:
            self._template = self._template or self._fork_template()
            # If the template has just died, `_read_from_template` starts the worker without it.
            with contextlib.suppress(ConnectionError):
                wire.send_to_keeper(self._template.socket, start)
        else:
            self._fork_cold(start)

    def _fork_cold(self, start: wire.StartWorker) -> None:
        def serve() -> NoReturn:
            reset_after_keeper(self._setup)
            self._close_own_files()
            worker = Worker(self._setup)
            worker.connect(start)
            worker.serve()

        self._set_worker(fork_worker(serve))

    def _set_worker(self, pid: int) -> None:
        """Note the new worker's pid, or 0 for none, and close our copies of its descriptors."""
        self._worker_pid = pid
        self._blocked_time.stop_watching()
        if self._pending_start:
            if pid:
                self._blocked_time.watch(self._pending_start.output)
            self._pending_start.close()
            self._pending_start = None

    def _fork_template(self) -> Channel:
        ours, theirs = socket.socketpair()
        keeper = os.getpid()
        self._template_pid, self._template_has_forked = os.fork(), False
        if self._template_pid == 0:
            try:
                ours.close()
                signal.set_wakeup_fd(-1)
                self._close_own_files()
                self._set_worker(0)
                settings = self._mode, self._libraries, self._learns_imports
                Template(self._setup, theirs, *settings).serve(keeper)
            finally:
                os._exit(1)
        theirs.close()
        return Channel(ours)

    def _close_own_files(self) -> None:
        """Close, in a new fork, the files that only the keeper should hold."""
        self._control.close()
        for descriptor in (self._wakeups, self._wakeup, self._stacks):
            os.close(descriptor)

    def _let_template_exit(self) -> None:
        """Give an idle template a moment to remove the temporary folders that imports made."""
        if self._template is not None and not (self._worker_pid or self._pending_start):
            self._template.socket.shutdown(socket.SHUT_WR)
            deadline = time.monotonic() + _TEMPLATE_EXIT_SECONDS
            while self._template is not None and (left := deadline - time.monotonic()) > 0:
                self._wait(left)

    def _drop_template(self) -> None:
        if self._template is not None:
            tree.send(self._template_pid)
            self._template.close()
            self._template, self._template_pid = None, 0

    def _read_from_template(self, channel: Channel) -> None:
        try:
            messages = list(map(wire.decode, channel.receive()))
        except EOFError:
            return self._go_on_without_template()
        for message in messages:
            match message:
                case wire.Forked():
                    self._template_has_forked = True
                    self._set_worker(self._state.worker_pid)
                case wire.Reaped(code=code):
                    self._exit_code = code
                case wire.CannotFork():
                    self._fall_back(channel, message)

    def _fall_back(self, channel: Channel, message: wire.CannotFork) -> None:
        """Choose how to start later workers, since this template cannot be forked."""
        if self._template_has_forked:
            self._learns_imports, way = False, "leaving late imports to each trial"
        elif message.libraries is not None:
            self._mode, self._libraries = StartMode.LIBRARIES, message.libraries
            way = "importing your own modules in each worker"
        else:
            self._mode, way = StartMode.COLD, "cold starts"
        if self._setup.job.options.warm_start.is_requested:
            self._send(events.Notice(f"warm_start fell back to {way}: {message.reason}"))
        if message.is_the_worker:
            self._set_worker(self._template_pid)
            self._template, self._template_pid = None, 0
            channel.close()
        else:
            self._go_on_without_template()

    def _go_on_without_template(self) -> None:
        """Handle the end of the template. A worker that it had yet to fork is started cold."""
        self._drop_template()
        if self._worker_pid and self._exit_code is None:
            # A worker dies with its parent.
            self._exit_code = -signal.SIGKILL
        elif self._pending_start:
            self._kill_descendants()
            self._fork_cold(self._pending_start)

    def _wait(self, seconds: float, also: socket.socket | None = None) -> bool:
        """Sleep until a child exits, the template sends a message, or `also` can be read.

        This notes any exit and handles any such message. It returns whether `also` can be read.
        """
        watched = [self._wakeups]
        watched += [s.fileno() for s in (also, self._template and self._template.socket) if s]
        poll = select.poll()
        for descriptor in watched:
            poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(max(seconds, 0) * 1000))
        ipc.drain(self._wakeups)
        if self._template is not None and self._template.socket.fileno() in ready:
            self._read_from_template(self._template)
        if self._template is not None and self._worker_pid:
            # The template starts each next worker without telling us.
            self._worker_pid = self._state.worker_pid
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self._worker_pid:
                    self._exit_code = os.waitstatus_to_exitcode(reaped[1])
        return also is not None and also.fileno() in ready

    def _enforce_limits(self) -> None:
        state = self._state
        serial = state.serial
        kill_reason = self._limits.kill_reason(
            idle_pids=(self._template_pid, state.next_worker_pid)
        )
        # If the worker has moved on meanwhile, what was seen is not about its new trial.
        if kill_reason and serial == state.serial:
            self._dump_stacks()
            self._end_worker(kill_reason, serial)

    def _dump_stacks(self) -> None:
        """Have the worker write out its threads' stacks, if it can do so at once."""
        began = time.monotonic()
        runs_program = self._state.runs_program
        tree.send(
            self._worker_pid, PROGRAM_STACK_DUMP_SIGNAL if runs_program else STACK_DUMP_SIGNAL
        )
        tree.send(self._worker_pid, signal.SIGCONT)
        deadline = began + (_LONGEST_STACK_DUMP_SECONDS if runs_program else _STACK_DUMP_SECONDS)
        while self._exit_code is None and (now := time.monotonic()) < deadline:
            # A worker that is waiting for a CPU runs no more of the trial, so waiting is free.
            if tree.awaits_cpu_for(self._worker_pid, STACK_DUMP_SIGNAL):
                deadline = min(now + _STACK_DUMP_SECONDS, began + _LONGEST_STACK_DUMP_SECONDS)
            self._wait(0.005)

    def _end_worker(self, kill_reason: Cause | None = None, serial: int | None = None) -> None:
        """End the worker's tree, and tell the supervisor once all of it is gone.

        `serial` is the attempt that `kill_reason` is about. By default it is the one that the
        worker last began.
        """
        state = self._state
        duration = max(state.now() - state.started_at, 0.0)
        if self._exit_code == -signal.SIGKILL and resources.kernel_kills() > self._kernel_kills:
            kill_reason = kill_reason or Cause.KERNEL
        self._kill_descendants()
        code = -signal.SIGKILL if self._exit_code is None else self._exit_code
        serial = state.serial if serial is None else serial
        self._set_worker(0)
        self._exit_code = None
        stacks = readable_stacks(ipc.drain(self._stacks), self._setup.job.caller.sources)
        self._send(
            events.Exited(
                wire.OWN_SLOT,
                code=code,
                serial=serial,
                duration=duration,
                kill_reason=kill_reason,
                stacks=stacks,
            )
        )

    def _kill_descendants(self) -> None:
        """Kill every process beneath the keeper but the template, and wait until all are gone."""
        # The template has reaped its own children by now, and any orphan would have come to us.
        if self._exit_code is not None and tree.has_only_child(self._template_pid):
            return
        began = time.monotonic()
        if self._worker_pid:
            if self._exit_code is None:
                tree.send(self._worker_pid)
                self._wait(0.01)
            # A group's kill cannot be outrun by forking, but it would also kill
            # multiprocessing's resource tracker, which must first unlink the shared memory.
            if not (tree.has_children() and any(map(tree.is_resource_tracker, tree.descendants()))):
                tree.send(-self._worker_pid)
        while tree.has_children():
            left = [p for p in tree.descendants() if p.pid != self._template_pid]
            # A warm worker's exit code comes from the template, and may still be on its way.
            if not left and (self._exit_code is not None or self._template is None):
                break
            sparing = time.monotonic() - began < _TRACKER_GRACE_SECONDS
            if self._worker_pid and not sparing:
                tree.send(-self._worker_pid)
            for process in left:
                if not (sparing and tree.is_resource_tracker(process)):
                    tree.send(process.pid)
            self._wait(min(0.1, 0.002 + (time.monotonic() - began) / 10))

    def _send(self, message: wire.FromKeeper) -> None:
        Channel(self._control).send(wire.encode(message))
