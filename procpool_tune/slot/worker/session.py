"""A worker's side of the conversation with the supervisor."""

import contextlib
import errno
import math
import os
import socket
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ... import limits
from ...model import layout
from ...model.errors import StopTrial
from ...model.options import StartMode
from ...system.channel import Channel
from .. import wire
from ..board import (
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
    Board,
)
from ..isolation.imports import ImportWatch
from ..job import JobOptions
from .assignments import Assignments
from .clock import CHARGED_SECONDS, TrialClock
from .context import Context
from .metrics import check_size, plain_metrics
from .report_lock import ReportLock

_ATOMIC_BYTES = 4_000
"""A message this short is written whole or not at all."""
_LARGE_REPORT_BYTES = 64 * 1024
"""From this size on, the time in `report` is mostly ours, and not a wait for a GPU."""
_NEARLY_NO_BYTES = 64 * 2**20

_MANY_DRAFTS = 5


class Session:
    """Carries reports from the trial, its threads and its forked children, one at a time."""

    assignment: wire.Assignment

    def __init__(
        self,
        *,
        board: Board,
        stacks: int,
        imports: ImportWatch,
        options: JobOptions,
        root: Path,
        gpus: tuple[str, ...],
    ) -> None:
        self.cells = board.cells
        self.clock = TrialClock(board, options.limits)
        self.stacks = stacks
        self._imports = imports
        self.options = options
        self.start_mode = StartMode.COLD
        """How this worker was in fact started."""
        self._root = root
        self._gpus = gpus
        self._checkpoint: str | None = None
        self._report_lock = ReportLock(board.descriptor)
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
            self._send_whole(wire.encode(wire.Imported(self._imports.take_digests())))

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

    def receive(self) -> wire.Assignment:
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

    def finish(self, outcome: wire.Finished) -> None:
        self.send(outcome._replace(goes_on=self._assignments.goes_on_after(outcome)))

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
                self.send_from_trial(wire.ClockSwitched(running=False))
                yield
        finally:
            self.send_from_trial(wire.ClockSwitched(running=True))

    def progressed(self) -> None:
        """For a step that is known of, but not yet whole."""
        if self.options.limits.stall_timeout < math.inf and not self.cells[STOPPED]:
            self.clock.progressed()
            self.send_from_trial(wire.ClockSwitched(running=True))

    def wind_down(self) -> None:
        with self._report_lock:
            if self.cells[OPEN] and self.cells[STOPPED]:
                self.clock.progressed()
                self.send(wire.WindingDown())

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
            report = wire.Reported(
                step, metrics, published, waits, int(clock.seconds) + 1, is_durable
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
            self.send_from_trial(wire.Notice(text, topic="drafts"))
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
            if isinstance(answer, wire.Answer) and answer.serial == cells[SERIAL]:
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
        self.send(wire.Saving())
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
