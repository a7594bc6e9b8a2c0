"""A worker's side of the conversation with the supervisor.

Lets one of a trial's threads and forked children report at a time.

Gives a worker its next attempt, passing over a standby that it is not to begin.
"""

import contextlib
import errno
import fcntl
import math
import os
import socket
import termios
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import limits
from ..model import actions, events, layout
from ..model.errors import StopTrial
from ..model.options import StartMode
from ..model.status import Status
from ..script_state.import_watch import ImportWatch
from ..script_state.job import JobOptions
from ..system.ipc import Channel
from ..system.resources import BatchPriority
from . import wire
from .metrics import check_size, plain_metrics
from .shared_state import (
    CHARGED_SECONDS,
    DISK_FULL,
    HAS_DRAFTS,
    IN_PER_WORKER,
    MID_MESSAGE,
    NEXT_DECISION,
    OPEN,
    REPORTED,
    SERIAL,
    STEP,
    STOPPED,
    SharedSlotState,
    TrialClock,
)
from .trial_api import Context

_ATOMIC_BYTES = 4_000
"""A message this short is written whole or not at all."""
_LARGE_REPORT_BYTES = 64 * 1024
"""From this size on, the time in `report` is mostly ours, and not a wait for a GPU."""
_NEARLY_NO_BYTES = 64 * 2**20

_MANY_DRAFTS = 5


class Assignments:
    def __init__(self, channel: Channel, ends: wire.StartWorker) -> None:
        self._inbox = wire.Inbox(channel)
        self._ends = ends
        self._batch_priority = BatchPriority()
        self._ticket = 0
        self._goes_on = False

    def goes_on_after(self, outcome: events.Finished) -> bool:
        """Output that is still unread could not be told from the next trial's."""
        is_clean = outcome.status is Status.COMPLETED and not (
            outcome.is_last or outcome.recycle or outcome.signalled
        )
        self._goes_on = is_clean and not any(
            fcntl.ioctl(self._ends.output, termios.FIONREAD, b"size")
        )
        return self._goes_on

    @property
    def has_read_ahead(self) -> bool:
        return not self._inbox.is_empty

    def take(self) -> events.Assignment:
        """Blocks. Raises EOFError when there will be no more."""
        while True:
            if self._inbox.has_one_within(0):
                assignment = self._inbox.take()
            else:
                with self._batch_priority:
                    assignment = self._inbox.take()
            assert isinstance(assignment, events.Assignment)
            if not assignment.is_prefetched or (self._claim(assignment.serial) and self._goes_on):
                return assignment

    def _claim(self, serial: int) -> bool:
        # If this one's ticket was taken back, the one that comes out is a later standby's.
        if self._ticket < serial:
            self._ticket = wire.take_token(self._ends.claim_tokens) or self._ticket
        return self._ticket == serial


class ReportLock:
    """A lock over threads and, once there has been a fork, over processes.

    A file lock is freed when its holder is killed, which a semaphore is not.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._threads = threading.RLock()
        self._forked = False
        self._held = False

    def watch_forks(self) -> None:
        """Call it in the worker. A template's own forks are workers, which never run together."""
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_child)

    def _before_fork(self) -> None:
        # Wait out a report that another thread began without the file lock.
        with self._threads:
            self._forked = True

    def _in_child(self) -> None:
        self._threads, self._held = threading.RLock(), False

    def __enter__(self) -> None:
        self._threads.acquire()
        if self._held:
            self._threads.release()
            raise RuntimeError("report() was called from a signal handler during another report")
        self._held = True
        if self._forked:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *exception: object) -> None:
        if self._forked:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        self._held = False
        self._threads.release()


class SupervisorConnection:
    """Carries reports from the trial, its threads and its forked children, one at a time."""

    assignment: events.Assignment

    def __init__(
        self,
        *,
        shared_state: SharedSlotState,
        stacks: int,
        imports: ImportWatch,
        options: JobOptions,
        root: Path,
        gpus: tuple[str, ...],
    ) -> None:
        self.cells = shared_state.cells
        self.clock = TrialClock(shared_state, options.limits)
        self.stacks = stacks
        self._imports = imports
        self.options = options
        self.start_mode = StartMode.COLD
        """How this worker was in fact started."""
        self._root = root
        self._gpus = gpus
        self._checkpoint: str | None = None
        self._report_lock = ReportLock(shared_state.descriptor)
        self.watch_forks = self._report_lock.watch_forks

    def connect(self, ends: wire.StartWorker) -> None:
        """Take over the sockets. A template does this once for all the workers that use them."""
        self._channel = Channel(socket.socket(fileno=ends.channel))
        self._answering = Channel(socket.socket(fileno=ends.answers))
        for channel in (self._channel, self._answering):
            # The script may have set a default timeout for new sockets.
            channel.socket.settimeout(None)
        self._assignments = Assignments(self._channel, ends)
        self._answers = wire.Inbox(self._answering)

    @property
    def has_read_ahead(self) -> bool:
        """Whether it has read a message that the next process on these sockets would miss."""
        return self._assignments.has_read_ahead

    def send_digests(self) -> None:
        if self._imports.digests:
            self._send_whole(wire.encode(events.CodeChecksums(self._imports.take_digests())))

    def send(self, message: wire.FromWorker) -> None:
        self._send_encoded(wire.encode(message))

    def send_from_trial(self, message: wire.FromWorker) -> None:
        with self._report_lock:
            self.send(message)

    def close(self) -> None:
        self._channel.close()
        self._answering.close()

    def _send_encoded(self, message: bytes) -> None:
        self.send_digests()
        self._send_whole(message)

    def _send_whole(self, message: bytes) -> None:
        if self.cells[MID_MESSAGE]:
            os.write(2, b"[a large report was cut off halfway, by a kill or a signal handler]\n")
            os._exit(1)
        self.cells[MID_MESSAGE] = len(message) > _ATOMIC_BYTES
        if not self._channel.send(message, wait=False):
            with self.clock.held():
                self._channel.flush()
        self.cells[MID_MESSAGE] = False

    def receive(self) -> events.Assignment:
        """Wait for the next attempt. Raises EOFError when there will be none."""
        self.clock.idle()
        self.assignment = assignment = self._assignments.take()
        self._checkpoint = assignment.checkpoint
        self._restored = False
        cells = self.cells
        self.clock.loading()
        cells[SERIAL] = assignment.serial
        cells[STEP] = assignment.step
        cells[NEXT_DECISION] = assignment.next_decision
        cells[STOPPED] = cells[DISK_FULL] = cells[REPORTED] = False
        return assignment

    def finish(self, outcome: events.Finished) -> None:
        self.send(outcome._replace(begins_prefetched=self._assignments.goes_on_after(outcome)))

    def end(self) -> float:
        """Refuse further reports, and return how long the attempt took."""
        with self._report_lock:
            self.clock.end()
        seconds = round(self.clock.seconds, 6)
        if self.cells[HAS_DRAFTS]:
            from .checkpoints import remove_drafts

            self.cells[HAS_DRAFTS] = False
            remove_drafts(self._root / layout.checkpoints(self.assignment.trial_id))
        return seconds

    @contextlib.contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """For a call of a `per_worker` function."""
        if self.cells[IN_PER_WORKER] or not self.cells[OPEN]:
            yield
            return
        try:
            with self.clock.in_per_worker():
                self.send_from_trial(events.ClockSwitched(wire.OWN_SLOT, running=False))
                yield
        finally:
            self.send_from_trial(events.ClockSwitched(wire.OWN_SLOT, running=True))

    def progressed(self) -> None:
        """For a step that is known of, but not yet whole."""
        if self.options.limits.stall_timeout < math.inf and not self.cells[STOPPED]:
            self.clock.progressed()
            self.send_from_trial(events.ClockSwitched(wire.OWN_SLOT, running=True))

    def wind_down(self) -> None:
        with self._report_lock:
            if self.cells[OPEN] and self.cells[STOPPED]:
                self.clock.progressed()
                self.send(events.TrainingStopped(wire.OWN_SLOT))

    @property
    def seed(self) -> int:
        return self.assignment.seed if hasattr(self, "assignment") else 0

    @property
    def has_steps(self) -> bool:
        return self.cells[STEP] > 0

    def hit_a_full_disk(self, error: str) -> bool:
        """Whether the sweep's own disk, and not the trial, is to blame for a failure."""
        if os.strerror(errno.ENOSPC) in error:
            with contextlib.suppress(OSError):
                disk = os.statvfs(self._root)
                self.cells[DISK_FULL] += disk.f_bavail * disk.f_frsize < _NEARLY_NO_BYTES
        return bool(self.cells[DISK_FULL])

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        began = time.monotonic()
        self.report_plain(plain_metrics(metrics, self.options.objectives), checkpoint, began)

    def report_plain(
        self, metrics: dict[str, Any], checkpoint: Any = None, began: float | None = None
    ) -> None:
        cells, clock = self.cells, self.clock
        converting = 0.0 if began is None else time.monotonic() - began
        with self._report_lock:
            self._require_trial("report")
            if cells[STOPPED]:
                raise StopTrial
            if not (self._restored or cells[REPORTED]) and self._checkpoint:
                # It never asked for its checkpoint, so it has begun again.
                cells[STEP] = cells[NEXT_DECISION] = 0
            cells[REPORTED], step = True, int(cells[STEP]) + 1
            if step > limits.REPORTS_PER_TRIAL:
                raise ValueError(f"over {limits.REPORTS_PER_TRIAL:,} reports; report less often")
            published, is_durable = (
                (None, True) if checkpoint is None else self._publish(checkpoint, step)
            )
            # A checkpoint counts once it is in the journal, so the trial waits for that.
            waits = step >= cells[NEXT_DECISION] or published is not None
            encoding_began = time.monotonic()
            report = events.Reported(
                wire.OWN_SLOT, step, metrics, published, waits, int(clock.seconds) + 1, is_durable
            )
            check_size(metrics, message := wire.encode(report))
            if len(message) > _LARGE_REPORT_BYTES:
                clock.excuse(converting + time.monotonic() - encoding_began)
            cells[STEP] = step
            clock.progressed()
            self._send_encoded(message)
            if waits:
                self._await_answer(step)
            if cells[STOPPED]:
                clock.stopping()
                raise StopTrial

    def checkpoint(self) -> Path | None:
        self._restored = True
        return self._root / self._checkpoint if self._checkpoint else None

    def new_checkpoint(self) -> Path:
        from .checkpoints import drafts

        self._require_trial("new_checkpoint")
        self.cells[HAS_DRAFTS] = True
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
        cells, answered = self.cells, 0
        while answered < step and not cells[STOPPED]:
            # A usual wait leaves the deadlines up, in case another thread now takes the GIL.
            is_prompt = self._answers.has_one_within(CHARGED_SECONDS)
            with contextlib.nullcontext() if is_prompt else self.clock.held(waited=CHARGED_SECONDS):
                answer = self._answers.take()
            # Answers are left over by children that were killed while they waited.
            if isinstance(answer, actions.Answer) and answer.serial == cells[SERIAL]:
                answered = answer.step
                cells[STOPPED], cells[NEXT_DECISION] = answer.stop, answer.next_decision

    def _require_trial(self, caller: str) -> None:
        if not self.cells[OPEN]:
            raise RuntimeError(f"{caller}() was called before the trial began or after it ended")

    def _publish(self, folder: Any, step: int) -> tuple[tuple[str, int], bool]:
        from .checkpoints import publish

        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"checkpoint must be a folder's path, not a {type(folder).__name__}")
        path = layout.checkpoint(self.assignment.trial_id, step, self.assignment.attempt)
        source = os.fspath(folder)
        self.send(events.Saving(wire.OWN_SLOT))
        try:
            with self.clock.held(longest=self.options.limits.startup_timeout):
                size, is_durable = publish(source, self._root / path)
        except OSError as error:
            # `copytree` keeps only the text of the errors that it meets.
            codes = (errno.ENOSPC, errno.EDQUOT)
            self.cells[DISK_FULL] = any(os.strerror(code) in str(error) for code in codes)
            raise
        self._checkpoint = path
        return (path, size), is_durable
