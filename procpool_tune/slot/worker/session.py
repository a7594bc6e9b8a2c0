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
from ...system.channel import Channel
from ...system.cpus import BatchPriority
from .. import wire
from ..board import (
    DEADLINE,
    DISK_FULL,
    IN_PER_WORKER,
    MID_MESSAGE,
    NEXT_DECISION,
    OPEN,
    REPORTED,
    SERIAL,
    STALL_DEADLINE,
    STARTED,
    STEP,
    STOPPED,
    Board,
)
from ..isolation.imports import ImportWatch
from ..job import JobOptions
from .context import Context
from .metrics import check_size, plain_metrics
from .report_lock import ReportLock

_ATOMIC_BYTES = 4_000
"""A message this short is written whole or not at all."""
_CLEAN_UP_SECONDS = 60.0
_NEARLY_NO_BYTES = 64 * 2**20


class Session:
    """Carries reports from the trial, its threads and its forked children, one at a time."""

    assignment: wire.Assignment

    def __init__(
        self,
        *,
        ends: wire.StartWorker,
        board: Board,
        imports: ImportWatch,
        options: JobOptions,
        root: Path,
        gpus: tuple[str, ...],
    ) -> None:
        self._channel = Channel(socket.socket(fileno=ends.channel))
        self._assignments = wire.Inbox(self._channel)
        self._answers = wire.Inbox(Channel(socket.socket(fileno=ends.answers)))
        self._cells = board.cells
        self._imports = imports
        self._options = options
        self._root = root
        self._gpus = gpus
        self._checkpoint: str | None = None
        self._report_lock = ReportLock(board.descriptor)
        self._batch_priority = BatchPriority()

    def send(self, message: wire.FromWorker) -> None:
        self._send_encoded(wire.encode(message))

    def _send_encoded(self, message: bytes) -> None:
        if self._imports.digests:
            self._send_whole(wire.encode(wire.Imported(self._imports.take_digests())))
        self._send_whole(message)

    def _send_whole(self, message: bytes) -> None:
        if self._cells[MID_MESSAGE]:
            os.write(2, b"[a large report was cut off halfway, by a kill or a signal handler]\n")
            os._exit(1)
        self._cells[MID_MESSAGE] = len(message) > _ATOMIC_BYTES
        self._channel.send(message)
        self._cells[MID_MESSAGE] = False

    def receive(self) -> wire.Assignment:
        """Wait for the next attempt. Raises EOFError when there will be none."""
        self._cells[DEADLINE] = math.inf
        with self._batch_priority:
            assignment = self._assignments.take()
        assert isinstance(assignment, wire.Assignment)
        self.assignment = assignment
        self._checkpoint = assignment.checkpoint
        self._restored = False
        cells = self._cells
        cells[STARTED] = now = time.monotonic()
        cells[SERIAL] = assignment.serial
        # Unpickling can hang too, but the trial's own clock starts with the function.
        cells[DEADLINE] = now + self._options.limits.startup_timeout
        cells[STEP] = assignment.step
        cells[NEXT_DECISION] = assignment.next_decision
        cells[STOPPED] = cells[DISK_FULL] = cells[REPORTED] = False
        return assignment

    def begin(self) -> None:
        cells, bounds = self._cells, self._options.limits
        cells[STARTED] = now = time.monotonic()
        cells[DEADLINE] = now + bounds.timeout
        cells[STALL_DEADLINE] = now + bounds.stall_timeout
        cells[OPEN] = True

    def end(self) -> float:
        """Refuse further reports, and return how long the attempt took."""
        cells = self._cells
        with self._report_lock:
            cells[DEADLINE], cells[STALL_DEADLINE] = time.monotonic() + _CLEAN_UP_SECONDS, math.inf
            cells[OPEN] = False
        return round(time.monotonic() - cells[STARTED], 6)

    @contextlib.contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """The time inside counts against `startup_timeout`, and not against the trial."""
        cells, began = self._cells, time.monotonic()
        if cells[IN_PER_WORKER] or not cells[OPEN]:
            yield
            return
        deadline, stall_deadline = cells[DEADLINE], cells[STALL_DEADLINE]
        cells[DEADLINE] = began + self._options.limits.startup_timeout
        cells[STALL_DEADLINE], cells[IN_PER_WORKER] = math.inf, True
        with self._report_lock:
            self.send(wire.ClockSwitched(running=False))
        try:
            yield
        finally:
            spent = time.monotonic() - began
            cells[STARTED] += spent
            cells[DEADLINE], cells[STALL_DEADLINE] = deadline + spent, stall_deadline + spent
            cells[IN_PER_WORKER] = False
            with self._report_lock:
                self.send(wire.ClockSwitched(running=True))

    @property
    def seed(self) -> int:
        return self.assignment.seed if hasattr(self, "assignment") else 0

    @property
    def has_steps(self) -> bool:
        return self._cells[STEP] > 0

    def hit_a_full_disk(self, error: str) -> bool:
        """Whether the sweep's own disk, and not the trial, is to blame for a failure."""
        if os.strerror(errno.ENOSPC) in error:
            with contextlib.suppress(OSError):
                disk = os.statvfs(self._root)
                self._cells[DISK_FULL] += disk.f_bavail * disk.f_frsize < _NEARLY_NO_BYTES
        return bool(self._cells[DISK_FULL])

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        self.report_plain(plain_metrics(metrics, self._options.objectives), checkpoint)

    def report_plain(self, metrics: dict[str, Any], checkpoint: Any = None) -> None:
        cells = self._cells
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
            published = None if checkpoint is None else self._publish(checkpoint, step)
            # A checkpoint counts once it is in the journal, so the trial waits for that.
            waits = step >= cells[NEXT_DECISION] or published is not None
            message = wire.encode(wire.Reported(step, metrics, published, waits))
            check_size(metrics, message)
            # Time spent waiting for the supervisor is not the trial's stall.
            cells[STALL_DEADLINE] = math.inf
            cells[STEP] = step
            self._send_encoded(message)
            if waits:
                self._await_answer(step)
            if cells[STOPPED]:
                raise StopTrial
            if not cells[IN_PER_WORKER]:
                cells[STALL_DEADLINE] = time.monotonic() + self._options.limits.stall_timeout

    def checkpoint(self) -> Path | None:
        self._restored = True
        return self._root / self._checkpoint if self._checkpoint else None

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
        cells, answered = self._cells, 0
        while answered < step and not cells[STOPPED]:
            answer = self._answers.take()
            # Answers are left over by children that were killed while they waited.
            if isinstance(answer, wire.Answer) and answer.serial == cells[SERIAL]:
                answered = answer.step
                cells[STOPPED], cells[NEXT_DECISION] = answer.stop, answer.next_decision

    def _require_trial(self, caller: str) -> None:
        if not self._cells[OPEN]:
            raise RuntimeError(f"{caller}() was called before the trial began or after it ended")

    def _publish(self, folder: Any, step: int) -> tuple[str, int]:
        from .checkpoints import publish

        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"checkpoint must be a folder's path, not a {type(folder).__name__}")
        path = layout.checkpoint(self.assignment.trial_id, step, self.assignment.attempt)
        try:
            size = publish(folder, self._root / path)
        except OSError as error:
            # `copytree` keeps only the text of the errors that it meets.
            codes = (errno.ENOSPC, errno.EDQUOT)
            self._cells[DISK_FULL] = any(os.strerror(code) in str(error) for code in codes)
            raise
        self._checkpoint = path
        return path, size
