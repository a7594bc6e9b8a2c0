"""A slot's keeper: forks its workers, holds them to their limits, and clears up after them.

It runs none of the user's code, so nothing that a trial does can keep it from a kill. It adopts
every orphan, and ends the whole tree when the supervisor goes, however that happens.
"""

import contextlib
import json
import math
import os
import select
import signal
import socket
import time
from pathlib import Path

from ...model.status import JOB_SIGNALS
from ...system import memory, tree
from ...system.channel import Channel
from ..board import DEADLINE, IN_PER_WORKER, OPEN, SERIAL, STALL_DEADLINE, STARTED, Board
from ..isolation.imports import ImportWatch
from ..job import Job
from ..protocol import KILL, START
from ..worker.runner import AUTOPSY_SIGNAL, Inheritance, as_in_a_new_process, fork_worker
from ..world.rerun import RerunWorld
from ..world.sent import SentWorld
from . import template
from .stacks import readable_stacks

_AUTOPSY_SECONDS = 0.04
_LONGEST_AUTOPSY_SECONDS = 1.0
_TRACKER_GRACE_SECONDS = 1.0
_MEMORY_EVERY_SECONDS = 0.05


class Keeper:
    def __init__(self, control: int, job: int, root: str, gpus: tuple[str, ...]) -> None:
        # A job's signals are for the supervisor to act on. This process must outlast the workers.
        for number in JOB_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        tree.adopt_orphans()
        self._supervisor = os.getppid()
        self._control = socket.socket(fileno=control)
        self._wakeups, self._wakeup = _pipe()
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        self._stacks, stacks = _pipe()
        opened, imports = Job(job), ImportWatch()
        imports.start()
        world = (RerunWorld if opened.caller.rerun else SentWorld)(opened, imports)
        self._slot = Inheritance(opened, world, Board(), imports, stacks, Path(root), gpus)
        os.set_inheritable(job, False)
        self._limits = self._slot.job.terms.limits
        self._warm = self._slot.job.terms.preload is not None
        self._template: Channel | None = None
        self._template_pid = 0
        self._request: list[int] = []
        """The descriptors for a worker that the template has yet to start."""
        self._worker = 0
        self._exit_code: int | None = None
        self._kernel_kills = 0
        self._weigh_at = 0.0

    def serve(self) -> None:
        try:
            while os.getppid() == self._supervisor:
                if self._wait(self._patience(), self._control) and not self._obey():
                    break
                if self._exit_code is not None:
                    self._finish()
                elif self._worker:
                    self._enforce()
        finally:
            self._drop_template()
            self._clear_tree()

    def _obey(self) -> bool:
        try:
            order, descriptors, _, _ = socket.recv_fds(self._control, 1, 2)
        except ConnectionError:
            return False
        if order == START:
            self._start(descriptors)
        elif order == KILL and (self._worker or self._request):
            if self._request:
                self._drop_template()
            self._finish()
        return bool(order)

    def _start(self, descriptors: list[int]) -> None:
        self._slot.board.clear()
        self._kernel_kills = memory.kernel_kills()
        self._request = descriptors
        if self._warm:
            self._template = self._template or self._fork_template()
            # If it has just died, `_hear_template` starts the worker without it.
            with contextlib.suppress(ConnectionError):
                socket.send_fds(self._template.socket, [START], descriptors)
        else:
            self._fork_cold()

    def _fork_cold(self) -> None:
        def leave() -> None:
            as_in_a_new_process(self._slot.job)
            self._close_own_files()

        channel, output = self._request
        self._started(fork_worker(self._slot, channel, output, leave))

    def _started(self, worker: int) -> None:
        self._worker = worker
        while self._request:
            os.close(self._request.pop())

    def _fork_template(self) -> Channel:
        ours, theirs = socket.socketpair()
        keeper = os.getpid()
        self._template_pid = os.fork()
        if self._template_pid == 0:
            try:
                ours.close()
                signal.set_wakeup_fd(-1)
                self._close_own_files()
                self._started(0)
                template.serve(self._slot, theirs, keeper)
            finally:
                os._exit(1)
        theirs.close()
        return Channel(ours)

    def _close_own_files(self) -> None:
        self._control.close()
        for descriptor in (self._wakeups, self._wakeup, self._stacks):
            os.close(descriptor)

    def _drop_template(self) -> None:
        if self._template is not None:
            tree.send(self._template_pid)
            self._template.close()
            self._template, self._template_pid = None, 0

    def _hear_template(self, link: Channel) -> None:
        try:
            messages = link.receive()
        except EOFError:
            messages = [b'["gone", null]']
        for kind, value in map(json.loads, messages):
            if kind == "started":
                self._started(value)
            elif kind == "exited":
                self._exit_code = value
            else:
                self._drop_template()
                if kind == "unsafe":
                    self._warm = False
                    self._tell("cold", value)
                if self._worker and self._exit_code is None:
                    self._exit_code = -signal.SIGKILL
                elif self._request:
                    self._clear_tree()
                    self._fork_cold()

    def _wait(self, seconds: float, also: socket.socket | None = None) -> bool:
        """Sleep until a child exits or `also` can be read. Returns whether it can."""
        watched = [self._wakeups]
        watched += [s.fileno() for s in (also, self._template and self._template.socket) if s]
        poll = select.poll()
        for descriptor in watched:
            poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(max(seconds, 0) * 1000))
        _drain(self._wakeups)
        if self._template is not None and self._template.socket.fileno() in ready:
            self._hear_template(self._template)
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self._worker:
                    self._exit_code = os.waitstatus_to_exitcode(reaped[1])
        return also is not None and also.fileno() in ready

    def _patience(self) -> float:
        cells, limits = self._slot.board.cells, self._limits
        if not (self._worker or self._request):
            return 1.0
        # A deadline that is posted during this sleep cannot fall due before it ends.
        longest = max(min(limits.timeout, limits.stall_timeout, limits.startup_timeout, 1.0), 0.005)
        if limits.memory_limit < math.inf:
            longest = min(longest, _MEMORY_EVERY_SECONDS)
        return min(longest, min(cells[DEADLINE], cells[STALL_DEADLINE]) - time.monotonic())

    def _enforce(self) -> None:
        cells, now = self._slot.board.cells, time.monotonic()
        serial = cells[SERIAL]
        if cells[DEADLINE] <= now:
            verdict = "timeout" if cells[OPEN] else "outside the trial"
            verdict = "startup_timeout" if cells[IN_PER_WORKER] else verdict
        elif cells[STALL_DEADLINE] <= now:
            verdict = "stall_timeout"
        elif serial >= 0 and self._over_memory_limit(now):
            verdict = "memory_limit"
        else:
            return
        # If the worker has moved on meanwhile, what was seen is not about its new trial.
        if serial == cells[SERIAL]:
            self._autopsy()
            self._finish(verdict, serial)

    def _over_memory_limit(self, now: float) -> bool:
        limit = self._limits.memory_limit
        if limit == math.inf or now < self._weigh_at:
            return False
        processes = [p for p in tree.descendants() if p.pid != self._template_pid]
        used = memory.tree_usage(processes, precise_above=limit)
        # Weighing a large tree is slow, so keep it to a fifth of the time.
        self._weigh_at = now + min(5 * (time.monotonic() - now), 1.0)
        return used > limit

    def _autopsy(self) -> None:
        """Have the worker write out its threads' stacks, if it can do so at once."""
        began = time.monotonic()
        tree.send(self._worker, AUTOPSY_SIGNAL)
        tree.send(self._worker, signal.SIGCONT)
        deadline = began + _AUTOPSY_SECONDS
        while self._exit_code is None and (now := time.monotonic()) < deadline:
            # A worker that is waiting for a CPU runs no more of the trial, so waiting is free.
            if tree.awaits_cpu_for(self._worker, AUTOPSY_SIGNAL):
                deadline = min(now + _AUTOPSY_SECONDS, began + _LONGEST_AUTOPSY_SECONDS)
            self._wait(0.005)

    def _finish(self, verdict: str | None = None, serial: float | None = None) -> None:
        """End the worker's tree, and tell the supervisor once all of it is gone."""
        cells = self._slot.board.cells
        duration = time.monotonic() - cells[STARTED]
        if self._exit_code == -signal.SIGKILL and memory.kernel_kills() > self._kernel_kills:
            verdict = verdict or "kernel"
        self._clear_tree()
        code = -signal.SIGKILL if self._exit_code is None else self._exit_code
        blamed = int(cells[SERIAL] if serial is None else serial)
        self._started(0)
        self._exit_code = None
        stacks = readable_stacks(_drain(self._stacks), self._slot.job.caller.sources)
        self._tell("exited", code, blamed, duration, verdict, stacks)

    def _clear_tree(self) -> None:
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
            if not left and (self._exit_code is not None or self._template is None):
                break
            sparing = time.monotonic() - began < _TRACKER_GRACE_SECONDS
            if self._worker and not sparing:
                tree.send(-self._worker)
            for process in left:
                if not (sparing and tree.is_resource_tracker(process)):
                    tree.send(process.pid)
            self._wait(min(0.1, 0.002 + (time.monotonic() - began) / 10))

    def _tell(self, *message: object) -> None:
        Channel(self._control).send(json.dumps(message).encode())


def _pipe() -> tuple[int, int]:
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    return ends


def _drain(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 65536)
    except BlockingIOError:
        return b""
