"""A slot's keeper: forks its workers, holds them to their limits, and clears up after them.

It runs none of the user's code, so nothing that a trial does can keep it from a kill. It adopts
every orphan, and ends the whole tree when the supervisor goes, however that happens.

Makes faulthandler's stack dump read like a traceback.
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
from ..runner import Worker, WorkerSetup
from ..shared_state import (
    NEXT_WORKER_PID,
    RUNS_PROGRAM,
    SERIAL,
    STARTED,
    WORKER_PID,
    SharedSlotState,
)
from ..startup import PROGRAM_STACK_DUMP_SIGNAL, STACK_DUMP_SIGNAL, as_in_a_new_process, fork_worker
from .limits import BlockedTime, LimitChecker
from .template import Template

_LAUNCHERS = (f"{PACKAGE}worker/runner.py", f"{PACKAGE}programs/launch.py")
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')

_AUTOPSY_SECONDS = 0.04
_LONGEST_AUTOPSY_SECONDS = 1.0
_TRACKER_GRACE_SECONDS = 1.0
_TEMPLATE_EXIT_SECONDS = 1.0


def readable_stacks(dump: bytes, sources: Mapping[str, list[str]]) -> str:
    """Add each frame's source line, and drop the frames that only led up to the trial."""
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
        self._supervisor = os.getppid()
        self._control = socket.socket(fileno=control)
        self._wakeups, self._wakeup = ipc.nonblocking()
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        self._stacks, stacks = ipc.nonblocking()
        opened, imports = Job(job), ImportWatch()
        imports.start()
        script_loader = (RerunScript if opened.caller.rerun else UnpickledScript)(opened, imports)
        self._slot = WorkerSetup(
            job=opened,
            script_loader=script_loader,
            shared_state=SharedSlotState(shared_state),
            imports=imports,
            stacks=stacks,
            root=Path(root),
            gpus=gpus,
        )
        os.set_inheritable(job, False)
        os.set_inheritable(shared_state, False)
        self._excuses = BlockedTime(self._slot.shared_state)
        self._referee = LimitChecker(self._slot.shared_state, opened.options.limits)
        self._mode = opened.options.warm_start.mode
        self._libraries: list[str] = []
        """For a template of the libraries alone."""
        self._learns_imports = not opened.options.is_program
        self._template_has_forked = False
        self._template: Channel | None = None
        self._template_pid = 0
        self._request: wire.StartWorker | None = None
        """For a worker that the template has yet to start."""
        self._worker = 0
        self._exit_code: int | None = None
        self._kernel_kills = 0

    def serve(self) -> None:
        try:
            while os.getppid() == self._supervisor:
                is_busy = self._worker or self._request
                seconds = self._referee.seconds_to_next_check() if is_busy else 1.0
                has_order = self._wait(seconds, self._control)
                self._excuses.look(slept=seconds)
                if has_order and not self._take_order():
                    break
                if self._exit_code is not None:
                    self._finish()
                elif self._worker:
                    self._enforce()
            self._let_template_exit()
        finally:
            self._drop_template()
            self._clear_tree()

    def _take_order(self) -> bool:
        """Returns False once the supervisor has closed its end."""
        order = wire.receive_in_keeper(self._control)
        if isinstance(order, wire.StartWorker):
            self._start(order)
        elif isinstance(order, wire.KillWorker) and (self._worker or self._request):
            if self._request:
                # The template is still at its imports, which are what has to be killed.
                self._learns_imports &= not self._template_has_forked
                self._drop_template()
            self._finish()
        return order is not None

    def _start(self, request: wire.StartWorker) -> None:
        self._slot.shared_state.clear()
        self._kernel_kills = resources.kernel_kills()
        self._request = request
        if self._mode is not StartMode.COLD:
            self._template = self._template or self._fork_template()
            # If it has just died, `_read_from_template` starts the worker without it.
            with contextlib.suppress(ConnectionError):
                wire.send_to_keeper(self._template.socket, request)
        else:
            self._fork_cold(request)

    def _fork_cold(self, request: wire.StartWorker) -> None:
        def serve() -> NoReturn:
            as_in_a_new_process(self._slot)
            self._close_own_files()
            worker = Worker(self._slot)
            worker.connect(request)
            worker.serve()

        self._set_worker(fork_worker(serve))

    def _set_worker(self, pid: int) -> None:
        self._worker = pid
        self._excuses.forget()
        if self._request:
            if pid:
                self._excuses.watch(self._request.output)
            self._request.close()
            self._request = None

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
                Template(self._slot, theirs, *settings).serve(keeper)
            finally:
                os._exit(1)
        theirs.close()
        return Channel(ours)

    def _close_own_files(self) -> None:
        self._control.close()
        for descriptor in (self._wakeups, self._wakeup, self._stacks):
            os.close(descriptor)

    def _let_template_exit(self) -> None:
        """Give an idle template a moment to remove the temporary folders that imports made."""
        if self._template is not None and not (self._worker or self._request):
            self._template.socket.shutdown(socket.SHUT_WR)
            deadline = time.monotonic() + _TEMPLATE_EXIT_SECONDS
            while self._template is not None and (left := deadline - time.monotonic()) > 0:
                self._wait(left)

    def _drop_template(self) -> None:
        if self._template is not None:
            tree.send(self._template_pid)
            self._template.close()
            self._template, self._template_pid = None, 0

    def _read_from_template(self, link: Channel) -> None:
        try:
            messages = list(map(wire.decode, link.receive()))
        except EOFError:
            return self._go_on_without_template()
        for message in messages:
            match message:
                case wire.Forked():
                    self._template_has_forked = True
                    self._set_worker(int(self._slot.shared_state.cells[WORKER_PID]))
                case wire.Reaped(code=code):
                    self._exit_code = code
                case wire.CannotFork():
                    self._fall_back(link, message)

    def _fall_back(self, link: Channel, message: wire.CannotFork) -> None:
        """Choose how to start later workers, since this template cannot be forked."""
        if self._template_has_forked:
            self._learns_imports, way = False, "leaving late imports to each trial"
        elif message.libraries is not None:
            self._mode, self._libraries = StartMode.LIBRARIES, message.libraries
            way = "importing your own modules in each worker"
        else:
            self._mode, way = StartMode.COLD, "cold starts"
        if self._slot.job.options.warm_start.is_requested:
            self._tell(events.Notice(f"warm_start fell back to {way}: {message.reason}"))
        if message.is_the_worker:
            self._set_worker(self._template_pid)
            self._template, self._template_pid = None, 0
            link.close()
        else:
            self._go_on_without_template()

    def _go_on_without_template(self) -> None:
        self._drop_template()
        if self._worker and self._exit_code is None:
            # A worker dies with its parent.
            self._exit_code = -signal.SIGKILL
        elif self._request:
            self._clear_tree()
            self._fork_cold(self._request)

    def _wait(self, seconds: float, also: socket.socket | None = None) -> bool:
        """Sleep until a child exits or `also` can be read. Returns whether it can."""
        watched = [self._wakeups]
        watched += [s.fileno() for s in (also, self._template and self._template.socket) if s]
        poll = select.poll()
        for descriptor in watched:
            poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(max(seconds, 0) * 1000))
        ipc.drain(self._wakeups)
        if self._template is not None and self._template.socket.fileno() in ready:
            self._read_from_template(self._template)
        if self._template is not None and self._worker:
            # The template starts each next worker without telling us.
            self._worker = int(self._slot.shared_state.cells[WORKER_PID])
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self._worker:
                    self._exit_code = os.waitstatus_to_exitcode(reaped[1])
        return also is not None and also.fileno() in ready

    def _enforce(self) -> None:
        cells = self._slot.shared_state.cells
        kill_reason = self._referee.kill_reason(
            serial := cells[SERIAL], (self._template_pid, int(cells[NEXT_WORKER_PID]))
        )
        # If the worker has moved on meanwhile, what was seen is not about its new trial.
        if kill_reason and serial == cells[SERIAL]:
            self._autopsy()
            self._finish(kill_reason, serial)

    def _autopsy(self) -> None:
        """Have the worker write out its threads' stacks, if it can do so at once."""
        began = time.monotonic()
        runs_program = self._slot.shared_state.cells[RUNS_PROGRAM]
        tree.send(self._worker, PROGRAM_STACK_DUMP_SIGNAL if runs_program else STACK_DUMP_SIGNAL)
        tree.send(self._worker, signal.SIGCONT)
        deadline = began + (_LONGEST_AUTOPSY_SECONDS if runs_program else _AUTOPSY_SECONDS)
        while self._exit_code is None and (now := time.monotonic()) < deadline:
            # A worker that is waiting for a CPU runs no more of the trial, so waiting is free.
            if tree.awaits_cpu_for(self._worker, STACK_DUMP_SIGNAL):
                deadline = min(now + _AUTOPSY_SECONDS, began + _LONGEST_AUTOPSY_SECONDS)
            self._wait(0.005)

    def _finish(self, kill_reason: Cause | None = None, serial: float | None = None) -> None:
        """End the worker's tree, and tell the supervisor once all of it is gone."""
        cells = self._slot.shared_state.cells
        duration = max(self._slot.shared_state.now() - cells[STARTED], 0.0)
        if self._exit_code == -signal.SIGKILL and resources.kernel_kills() > self._kernel_kills:
            kill_reason = kill_reason or Cause.KERNEL
        self._clear_tree()
        code = -signal.SIGKILL if self._exit_code is None else self._exit_code
        blamed = int(cells[SERIAL] if serial is None else serial)
        self._set_worker(0)
        self._exit_code = None
        stacks = readable_stacks(ipc.drain(self._stacks), self._slot.job.caller.sources)
        self._tell(
            events.Exited(
                wire.OWN_SLOT,
                code=code,
                serial=blamed,
                duration=duration,
                kill_reason=kill_reason,
                stacks=stacks,
            )
        )

    def _clear_tree(self) -> None:
        # The template has reaped its own children by now, and any orphan would have come to us.
        if self._exit_code is not None and tree.has_only_child(self._template_pid):
            return
        began = time.monotonic()
        if self._worker:
            if self._exit_code is None:
                tree.send(self._worker)
                self._wait(0.01)
            # A group's kill cannot be outrun by forking, but would take a tracker with it.
            if not (tree.has_children() and any(map(tree.is_resource_tracker, tree.descendants()))):
                tree.send(-self._worker)
        while tree.has_children():
            left = [p for p in tree.descendants() if p.pid != self._template_pid]
            # A warm worker's exit code comes from the template, and may still be on its way.
            if not left and (self._exit_code is not None or self._template is None):
                break
            sparing = time.monotonic() - began < _TRACKER_GRACE_SECONDS
            if self._worker and not sparing:
                tree.send(-self._worker)
            for process in left:
                if not (sparing and tree.is_resource_tracker(process)):
                    tree.send(process.pid)
            self._wait(min(0.1, 0.002 + (time.monotonic() - began) / 10))

    def _tell(self, message: wire.FromKeeper) -> None:
        Channel(self._control).send(wire.encode(message))
