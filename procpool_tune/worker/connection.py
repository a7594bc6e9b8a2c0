"""A worker's connection to the supervisor: assignments come in, and reports and results go out.

A trial may report from several threads, and from children that it has forked, such as a
DataLoader's workers. They all share the worker's sockets. So the count of steps and the
supervisor's latest answer live in shared memory, and a lock lets one of them report at a time.

Most reports do not wait for an answer, since a round trip would cost more than a short step does.
The supervisor names the next step at which a scheduler may decide something. Only that report
waits, or one that carries a checkpoint.
"""

import contextlib
import errno
import fcntl
import math
import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from .. import limits
from ..model import actions, events, layout
from ..model.errors import StopTrial
from ..model.metrics import value_at
from ..model.options import StartMode
from ..script_state.import_watch import ImportWatch
from ..script_state.job import JobOptions
from ..system.ipc import Channel
from . import wire
from .metrics import check_size, plain_metrics
from .prefetch import AssignmentReader
from .shared_state import CHARGED_SECONDS, SharedSlotState, TrialClock
from .trial_api import Context

_ATOMIC_BYTES = 4_000
"""A message this short is written whole or not at all."""
_LARGE_REPORT_BYTES = 64 * 1024
"""The time to convert and encode a report this large is refunded to the trial. For a smaller one
that time is mostly a wait for the GPU, which is the trial's own."""
_FULL_DISK_BYTES = 64 * 2**20
"""A disk with less free space than this counts as full."""
_MANY_DRAFTS = 5
"""A trial that fills this many drafts without reporting them gets a warning."""


class ReportLock:
    """Lets one of a trial's threads and forked children report at a time.

    Processes are kept apart by a file lock, which, unlike a semaphore, is freed when its holder is
    killed. The file lock costs system calls, so it is taken only once there has been a fork.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._thread_lock = threading.RLock()
        self._has_forked = False
        self._is_held = False

    def watch_forks(self) -> None:
        """Begin to notice forks.

        Call this in the worker, and not in the template, whose forks are workers that never run
        together.
        """
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_child)

    def _before_fork(self) -> None:
        # Wait out a report that another thread began without the file lock.
        with self._thread_lock:
            self._has_forked = True

    def _in_child(self) -> None:
        self._thread_lock, self._is_held = threading.RLock(), False

    def __enter__(self) -> None:
        self._thread_lock.acquire()
        if self._is_held:
            self._thread_lock.release()
            raise RuntimeError("report() was called from a signal handler during another report")
        self._is_held = True
        if self._has_forked:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *exception: object) -> None:
        if self._has_forked:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        self._is_held = False
        self._thread_lock.release()


class SupervisorConnection:
    """A worker's end of its sockets to the supervisor. It is the `TrialApi` inside a worker."""

    assignment: events.Assignment

    def __init__(
        self,
        *,
        shared_state: SharedSlotState,
        lock_file: int,
        stacks: int,
        imports: ImportWatch,
        options: JobOptions,
        root: Path,
        gpus: tuple[str, ...],
    ) -> None:
        self.state = shared_state
        self.clock = TrialClock(shared_state, options.limits)
        self.stacks = stacks
        """The pipe to the keeper that takes a dump of the stacks before a kill."""
        self._imports = imports
        self.options = options
        self._all_objectives = 2 ** len(options.objectives) - 1
        self.start_mode = StartMode.COLD
        """How this worker was in fact started."""
        self.pid = 0
        """The worker's process, as against a child that its trial has forked."""
        self._root = root
        self._gpus = gpus
        self._checkpoint: str | None = None
        self._report_lock = ReportLock(lock_file)
        self.watch_forks = self._report_lock.watch_forks

    def connect(self, descriptors: wire.StartWorker) -> None:
        """Take over the sockets. A template does this once for all the workers that use them."""
        self._channel = Channel(socket.socket(fileno=descriptors.channel))
        self._answer_channel = Channel(socket.socket(fileno=descriptors.answers))
        for channel in (self._channel, self._answer_channel):
            # The script may have set a default timeout for new sockets.
            channel.socket.settimeout(None)
        self._assignments = AssignmentReader(self._channel, descriptors)
        self._answers = wire.Inbox(self._answer_channel)

    @property
    def has_read_ahead(self) -> bool:
        """Whether this process has read a message that the next one on these sockets would miss."""
        return self._assignments.has_read_ahead

    def send_checksums(self) -> None:
        """Send the checksums of the user's modules that were imported since the last call."""
        if self._imports.digests:
            self._send_whole(wire.encode(events.CodeChecksums(self._imports.take_digests())))

    def send(self, message: wire.FromWorker) -> None:
        self._send_encoded(wire.encode(message))

    def send_from_trial(self, message: wire.FromWorker) -> None:
        """Send a message while the trial runs, when its other threads and children may report."""
        with self._report_lock:
            self.send(message)

    def close(self) -> None:
        self._channel.close()
        self._answer_channel.close()

    def _send_encoded(self, message: bytes) -> None:
        self.send_checksums()
        self._send_whole(message)

    def _send_whole(self, message: bytes) -> None:
        if self.state.is_mid_message:
            # The supervisor would take this message for the rest of that one.
            os.write(2, b"[a large report was cut off halfway, by a kill or a signal handler]\n")
            os._exit(1)
        self.state.is_mid_message = len(message) > _ATOMIC_BYTES
        if not self._channel.send(message, wait=False):
            with self.clock.paused():
                self._channel.flush()
        self.state.is_mid_message = False

    def receive(self) -> events.Assignment:
        """Wait for the next attempt. Raises EOFError when there will be none."""
        self.clock.idle()
        self.assignment = assignment = self._assignments.take()
        self._checkpoint = assignment.checkpoint
        self._asked_for_checkpoint = False
        self._looks_for_a_checkpoint = False
        """Whether the trial asked before its first report, and so would continue from one."""
        state = self.state
        self.clock.loading()
        state.serial = assignment.serial
        state.step = assignment.step
        state.next_decision = assignment.next_decision
        state.is_stopped = state.is_disk_full = state.has_reported = False
        state.reported_objectives = 0
        return assignment

    def finish(self, outcome: events.Finished) -> None:
        """Send an attempt's outcome, and say whether a prefetched assignment may follow it."""
        self.send(outcome._replace(begins_prefetched=self._assignments.decide_after(outcome)))

    def end(self) -> float:
        """Refuse further reports, and return how long the attempt took."""
        with self._report_lock:
            self.clock.end()
        seconds = round(self.clock.seconds, 6)
        if self.state.has_drafts:
            from .checkpoints import remove_drafts

            self.state.has_drafts = False
            remove_drafts(self._root / layout.checkpoints(self.assignment.trial_id))
        return seconds

    @contextlib.contextmanager
    def in_per_worker(self) -> Iterator[None]:
        """Stop the trial's clock, here and in the supervisor, during a `per_worker` call."""
        if self.state.is_in_per_worker or not self.state.is_in_trial:
            yield
            return
        try:
            with self.clock.in_per_worker():
                self.send_from_trial(events.ClockSwitched(wire.OWN_SLOT, running=False))
                yield
        finally:
            self.send_from_trial(events.ClockSwitched(wire.OWN_SLOT, running=True))

    def progressed(self) -> None:
        """Put off `stall_timeout` for a step that has begun to arrive, but is not yet whole."""
        if self.options.limits.stall_timeout < math.inf and not self.state.is_stopped:
            self.clock.progressed()
            self.send_from_trial(events.ClockSwitched(wire.OWN_SLOT, running=True))

    def wind_down(self) -> None:
        with self._report_lock:
            if self.state.is_in_trial and self.state.is_stopped:
                self.clock.progressed()
                self.send(events.TrainingStopped(wire.OWN_SLOT))

    @property
    def seed(self) -> int:
        """The trial's seed, or 0 before the first assignment."""
        return self.assignment.seed if hasattr(self, "assignment") else 0

    @property
    def has_steps(self) -> bool:
        return self.state.step > 0

    @property
    def reported_objectives(self) -> list[str]:
        """The objectives that this attempt, or a child that it forked, has passed to `report`."""
        bits = self.state.reported_objectives
        return [name for index, name in enumerate(self.options.objectives) if bits >> index & 1]

    def hit_a_full_disk(self, error: str) -> bool:
        """Return whether the sweep's own disk, and not the trial, is to blame for this error."""
        if os.strerror(errno.ENOSPC) in error:
            with contextlib.suppress(OSError):
                disk = os.statvfs(self._root)
                self.state.is_disk_full |= disk.f_bavail * disk.f_frsize < _FULL_DISK_BYTES
        return self.state.is_disk_full

    def report(self, metrics: Mapping[str, object], checkpoint: object) -> None:
        began = time.monotonic()
        self.report_plain(plain_metrics(metrics, self.options.objectives), checkpoint, began)

    def report_plain(
        self,
        metrics: dict[str, object],
        checkpoint: object = None,
        began: float | None = None,
        is_logged: bool = False,
    ) -> None:
        """Report metrics that are plain values already. `began` is when their conversion began.

        `is_logged` says that they were heard from a logger. Raises StopTrial if the supervisor has
        told the trial to stop.
        """
        state, clock = self.state, self.clock
        converting = 0.0 if began is None else time.monotonic() - began
        with self._report_lock:
            self._require_trial("report")
            if state.is_stopped:
                raise StopTrial
            if not (self._asked_for_checkpoint or state.has_reported) and self._checkpoint:
                # The trial never asked for its checkpoint, so it has started from the beginning.
                state.step = state.next_decision = 0
            if not state.has_reported:
                self._looks_for_a_checkpoint = self._asked_for_checkpoint
            state.has_reported, step = True, state.step + 1
            if state.reported_objectives != self._all_objectives and not is_logged:
                for index, name in enumerate(self.options.objectives):
                    state.reported_objectives |= (value_at(metrics, name) is not None) << index
            if step > limits.REPORTS_PER_TRIAL:
                raise ValueError(f"over {limits.REPORTS_PER_TRIAL:,} reports; report less often")
            published, is_durable = (
                (None, True) if checkpoint is None else self._publish(checkpoint, step)
            )
            # A checkpoint counts once it is in the journal, so the trial waits for that.
            waits = step >= state.next_decision or published is not None
            encoding_began = time.monotonic()
            report = events.Reported(
                wire.OWN_SLOT,
                step,
                metrics,
                published,
                waits,
                int(clock.seconds) + 1,
                is_durable,
                self._looks_for_a_checkpoint,
            )
            check_size(metrics, message := wire.encode(report))
            if len(message) > _LARGE_REPORT_BYTES:
                clock.refund(converting + time.monotonic() - encoding_began)
            state.step = step
            clock.progressed()
            self._send_encoded(message)
            if waits:
                self._await_answer(step)
            if state.is_stopped:
                clock.stopping()
                raise StopTrial

    def query(self, query: object) -> bytes:
        """Put a query to the searcher, and return its reply."""
        # While a side thread or a child waits, the trial itself may be hanging.
        is_main = threading.current_thread() is threading.main_thread() and os.getpid() == self.pid
        with self._report_lock:
            self._require_trial("a method of Optuna's trial or study")
            number, charged = time.monotonic_ns(), self.clock.seconds + CHARGED_SECONDS
            message = wire.encode(events.Queried(wire.OWN_SLOT, number, query, is_main, charged))
            check_size(None, message)
            self._send_encoded(message)
            with self.clock.paused() if is_main else contextlib.nullcontext():
                while True:
                    answer = self._answers.take()
                    reply = answer.reply if isinstance(answer, actions.Answer) else None
                    if reply is not None and reply[0] == number:
                        return reply[1]

    def checkpoint(self) -> Path | None:
        self._asked_for_checkpoint = True
        return self._root / self._checkpoint if self._checkpoint else None

    def new_checkpoint(self) -> Path:
        from .checkpoints import drafts

        self._require_trial("new_checkpoint")
        self.state.has_drafts = True
        folder = self._root / layout.draft(self.assignment.trial_id, os.urandom(8).hex())
        folder.mkdir(parents=True)
        if sum(any(draft.glob("*")) for draft in drafts(folder.parent)) == _MANY_DRAFTS:
            text = (
                f"trial {self.assignment.trial_id} has filled {_MANY_DRAFTS} folders from "
                "new_checkpoint() and not reported them. They stay until it ends, outside "
                "checkpoint_budget, so save only what you report."
            )
            self.send_from_trial(events.Notice(text, topic="drafts"))
        return folder

    def context(self) -> Context:
        self._require_trial("get_context")
        trial = self.assignment
        directory = self._root / layout.trial(trial.trial_id)
        return Context(
            trial_id=trial.trial_id,
            attempt=trial.attempt,
            seed=trial.seed,
            gpus=self._gpus,
            directory=directory,
        )

    def _await_answer(self, step: int) -> None:
        state, answered = self.state, 0
        while answered < step and not state.is_stopped:
            # A short wait leaves the deadlines in force, in case another thread now takes the GIL
            # and never gives it back.
            is_prompt = self._answers.has_one_within(CHARGED_SECONDS)
            with (
                contextlib.nullcontext() if is_prompt else self.clock.paused(waited=CHARGED_SECONDS)
            ):
                answer = self._answers.take()
            # A child that was killed while it waited leaves its answer for us to skip.
            if not isinstance(answer, actions.Answer) or answer.reply is not None:
                continue
            if answer.serial == state.serial:
                answered = answer.step
                state.is_stopped, state.next_decision = answer.stop, answer.next_decision

    def _require_trial(self, caller: str) -> None:
        if not self.state.is_in_trial:
            raise RuntimeError(f"{caller}() was called before the trial began or after it ended")

    def _publish(self, folder: object, step: int) -> tuple[tuple[str, int], bool]:
        """Store a checkpoint. Returns its path and size, and whether it is on disk for good."""
        from .checkpoints import publish

        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"checkpoint must be a folder's path, not a {type(folder).__name__}")
        path = layout.checkpoint(self.assignment.trial_id, step, self.assignment.attempt)
        source = os.fspath(folder)
        self.send(events.Saving(wire.OWN_SLOT))
        try:
            with self.clock.paused(longest=self.options.limits.startup_timeout):
                size, is_durable = publish(source, self._root / path)
        except OSError as error:
            # `copytree` keeps only the text of the errors that it meets.
            codes = (errno.ENOSPC, errno.EDQUOT)
            self.state.is_disk_full = any(os.strerror(code) in str(error) for code in codes)
            raise
        self._checkpoint = path
        return (path, size), is_durable
