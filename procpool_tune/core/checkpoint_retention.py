"""Decides which checkpoints to keep.

Checkpoints can fill a disk, so each trial keeps only its best and its latest few. If all of them
together exceed `checkpoint_budget`, trials lose theirs from the worst up, the finished ones first.
The best trial is exempt, as are the Pareto front and the leaders that `confirm` may yet make the
best.

Two rules come before the budget. A checkpoint that an unfinished trial starts from is pinned, even
if it is another trial's, as under PBT. And while a trial's latest checkpoint has not reached the
disk, the last one that has is kept, so that a power cut leaves the trial something to resume from.
"""

import heapq
import math
from collections import Counter

from ..model import layout
from ..model.actions import Delete, Sync
from ..model.checks import format_size
from ..model.options import Policy
from ..model.pareto import ParetoFront
from ..model.records import Metrics
from ..model.status import FAILURES, FINISHED
from ..model.trial_state import Checkpoint, TrialState
from .outbox import Outbox

_Priority = tuple[bool, bool, bool, float, int]
"""A key by which the trials whose checkpoints matter least sort first. It ends with minus
the id.
"""


class CheckpointRetention:
    """Drops the checkpoints that are no longer wanted, and never one that is in use."""

    def __init__(self, outbox: Outbox, policy: Policy, boot: str) -> None:
        self.boot = boot
        self._outbox = outbox
        self._state = outbox.state
        self._policy = policy
        for path in self._state.unsynced:
            outbox.act(Sync(path))
        self._pins: dict[int, str] = {}
        """The checkpoint that each unfinished trial starts from, which may be another trial's."""
        self.recount()

    def recount(self) -> None:
        """Rebuild everything from the state: at the start, and after a rerun or a discard."""
        state = self._state
        self._bytes = sum(c.size for trial in state.trials for c in trial.on_disk)
        self._pending_delete: set[str] = set()
        """Checkpoints that are kept only until a later one is synced. `_bytes` leaves them out."""
        # A running attempt may still read the checkpoint that it began from, and not its latest.
        self._pins = {id: path for id, path in self._pins.items() if id in state.running}
        self._pinned = Counter(self._pins.values())
        self._finished: list[_Priority] = []
        """A heap of the finished trials that the budget may take from, the worst first."""
        self._unfinished: set[int] = set()
        self._front = ParetoFront()
        self._on_front: set[int] = set()
        self._leaders: list[_Priority] = []
        """A heap of the trials that may yet be confirmed, and so become the best."""
        for trial in state.trials:
            if trial.id not in self._pins:
                self._pin(trial)
            self._join_leaders(trial)
        for trial in state.trials:
            self._prune(trial)
        self._meet_budget()

    def published(self, trial: TrialState) -> None:
        """Take note of the checkpoint that a trial has just reported."""
        self._bytes += trial.checkpoints[-1].size
        if trial.checkpoints[-1].path in self._state.unsynced:
            self._outbox.act(Sync(trial.checkpoints[-1].path))
        self._prune(trial)
        self._meet_budget()

    def synced(self, path: str) -> None:
        if path in self._state.unsynced:
            self._outbox.record({"event": "synced", "trial": layout.owner(path), "path": path})
            self._prune(self._state.trials[layout.owner(path)])
            self._meet_budget()

    def attempt_ended(self, trial: TrialState) -> None:
        self._join_leaders(trial)
        if trial.resume_from or trial.on_disk or trial.id in self._pins:
            self.restarted([trial])

    def restarted(self, trials: list[TrialState]) -> None:
        """Pin what each trial now starts from, and only then unpin what it started from before."""
        released = [self._pins.pop(trial.id) for trial in trials if trial.id in self._pins]
        for trial in trials:
            self._pin(trial)
        for path in released:
            self._pinned[path] -= 1
            if not self._pinned[path]:
                del self._pinned[path]
        for trial_id in sorted({*map(layout.owner, released), *(trial.id for trial in trials)}):
            self._prune(self._state.trials[trial_id])
        self._meet_budget()

    def set_back(self, trial: TrialState) -> None:
        """Delete a paused trial's latest checkpoint, so that it goes on from any earlier one."""
        if (latest := trial.resume_from) is not None:
            self._bytes -= latest.size
            self._delete(trial, latest)
            self.restarted([trial])

    def _pin(self, trial: TrialState) -> None:
        if trial.resume_from is not None and trial.status not in FINISHED:
            self._pins[trial.id] = trial.resume_from.path
            self._pinned[trial.resume_from.path] += 1

    def _join_leaders(self, trial: TrialState) -> None:
        """Protect a trial if it is among the leaders or on the front, in place of any it beats."""
        objective = self._state.objective
        if self._policy.checkpoint_budget == math.inf or not (losses := trial.score(objective)):
            return
        heapq.heappush(self._leaders, self._keep_priority(trial))
        if len(self._leaders) > self._policy.confirm_top:
            heapq.heappop(self._leaders)
        if len(losses) > 1:
            self._on_front.add(trial.id)
            for dominated in self._front.add(trial.id, losses, trial.cut_short):
                self._on_front.remove(dominated)
                self._make_evictable(self._state.trials[dominated])

    def _prune(self, trial: TrialState) -> None:
        """Drop all but a trial's best checkpoint and its latest few."""
        if trial.on_disk:
            best = min(trial.checkpoints, key=self._loss_at, default=None)
            best = best if best and self._loss_at(best) < math.inf else None
            for old in trial.abandoned + trial.checkpoints[: -self._policy.checkpoints_per_trial]:
                if old is not best:
                    self._drop(trial, old)
            for old in [c for c in trial.on_disk if c.path in self._pending_delete]:
                self._drop(trial, old)
            self._make_evictable(trial)

    def _make_evictable(self, trial: TrialState) -> None:
        """Let the budget take a trial's checkpoints, unless the trial is on the Pareto front."""
        if self._policy.checkpoint_budget == math.inf:
            return
        if trial.status not in FINISHED:
            self._unfinished.add(trial.id)
        else:
            self._unfinished.discard(trial.id)
            if trial.checkpoints and trial.id not in self._on_front:
                heapq.heappush(self._finished, self._keep_priority(trial))

    def _meet_budget(self) -> None:
        budget, trials, best = self._policy.checkpoint_budget, self._state.trials, self._state.best
        if self._bytes <= budget:
            return
        unfinished = sorted(self._keep_priority(trials[trial_id]) for trial_id in self._unfinished)
        # The leader may still be running. While no trial is best, the least bad stands in.
        finished = [self._keep_priority(best)] if best else self._finished
        leader = max([*unfinished, *finished], default=None)
        protected, put_back = {best and best.id, leader and -leader[-1]}, set()
        protected.update(
            (-priority[-1] for priority in self._leaders), self._state.stats.confirming
        )
        while self._bytes > budget and self._finished:
            trial = trials[-(priority := heapq.heappop(self._finished))[-1]]
            if trial.id in protected or not self._evict(trial):
                put_back.add(priority)
        for priority in put_back:
            heapq.heappush(self._finished, priority)
        for trial in (trials[-priority[-1]] for priority in unfinished):
            if trial.id not in protected and self._evict(trial):
                self._unfinished.remove(trial.id)
        if self._bytes > budget and not self._state.unsynced:
            self._outbox.warn(
                f"checkpoints take {format_size(self._bytes)}, over "
                f"checkpoint_budget={format_size(budget)}, since the best trial's checkpoints and "
                "those in use are never deleted",
                topic="checkpoint_budget",
            )

    def _evict(self, trial: TrialState) -> bool:
        """Drop a trial's checkpoints, the worst first. Return False if the budget is met sooner."""
        for checkpoint in sorted(trial.checkpoints, key=self._loss_at, reverse=True):
            if self._bytes <= self._policy.checkpoint_budget:
                return False
            self._drop(trial, checkpoint)
        return True

    def _keep_priority(self, trial: TrialState) -> _Priority:
        objective, failed = self._state.objective, trial.status in FAILURES
        metrics = trial.ranked(objective)
        is_over = trial.status in FINISHED
        is_allowed = objective.allows(metrics) if is_over else not objective.is_broken_by(metrics)
        can_win = is_allowed and trial.confirms is None and not trial.is_discarded
        is_of_use = not (failed or trial.is_discarded)
        return is_of_use, can_win, not trial.cut_short, -self._loss(metrics), -trial.id

    def _loss_at(self, checkpoint: Checkpoint) -> float:
        return self._loss(checkpoint.metrics)

    def _loss(self, metrics: Metrics) -> float:
        loss = self._state.objective.loss(metrics)
        return math.inf if loss is None else loss

    def _drop(self, trial: TrialState, checkpoint: Checkpoint) -> None:
        """Delete a checkpoint, unless it is in use or must wait for a later one to be synced."""
        needed = trial.status not in FINISHED and checkpoint is trial.resume_from
        if needed or checkpoint.path in self._pinned:
            return
        if checkpoint.path not in self._pending_delete:
            self._pending_delete.add(checkpoint.path)
            self._bytes -= checkpoint.size
        if not self._is_needed_until_sync(trial, checkpoint):
            self._pending_delete.remove(checkpoint.path)
            self._delete(trial, checkpoint)

    def _delete(self, trial: TrialState, checkpoint: Checkpoint) -> None:
        self._outbox.record({"event": "drop", "trial": trial.id, "path": checkpoint.path})
        self._outbox.act(Delete(checkpoint.path))

    def _is_needed_until_sync(self, trial: TrialState, checkpoint: Checkpoint) -> bool:
        """Return whether a checkpoint must stay because the trial's latest is not yet on the disk.

        That holds for the last one that is on the disk, and for the next one that will be.
        """
        unsynced, kept = self._state.unsynced, trial.checkpoints
        if not kept or kept[-1].path not in unsynced:
            return False
        durable = [c for c in kept if c.path not in unsynced]
        return checkpoint in (*durable[-1:], next(c for c in kept if c.path in unsynced))
