"""Decides which checkpoints to keep."""

import math
from collections import Counter

from ..model.events import Delete
from ..model.options import Policy, format_size
from ..model.status import FAILURES, FINISHED
from ..model.trial import best_checkpoint
from ..model.trial_state import Checkpoint, TrialState
from .outbox import Outbox


class Retention:
    """Keeps each trial's best and latest few, within the budget, and never drops one in use."""

    def __init__(self, outbox: Outbox, policy: Policy) -> None:
        self._outbox = outbox
        self._state = outbox.state
        self._policy = policy
        self._holders = {t.id: t for t in self._state.trials if t.checkpoints}
        self._bytes = sum(c.size for t in self._holders.values() for c in t.checkpoints)
        self._pins: dict[int, str] = {}
        self._pinned: Counter[str] = Counter()
        for trial in self._state.trials:
            if trial.status not in FINISHED:
                self._pin(trial)

    def _pin(self, trial: TrialState) -> None:
        """Hold the checkpoint that a trial starts from, which may be another's, until `unpin`."""
        if trial.resume_from is not None and trial.id not in self._pins:
            self._pins[trial.id] = trial.resume_from.path
            self._pinned[trial.resume_from.path] += 1

    def unpin(self, trial: TrialState) -> None:
        """Call when an attempt is over. The next attempt's checkpoint is held in its place."""
        if not (trial.resume_from or trial.checkpoints or trial.id in self._pins):
            return
        if (path := self._pins.pop(trial.id, None)) is not None:
            self._pinned -= Counter([path])
        if trial.status not in FINISHED:
            self._pin(trial)
        for owner in {trial.id, *(parent for _, parent in trial.lineage[-2:])}:
            self._prune(self._state.trials[owner])
        self._meet_budget()

    def published(self, trial: TrialState) -> None:
        self._holders[trial.id] = trial
        self._bytes += trial.checkpoints[-1].size
        self._prune(trial)
        self._meet_budget()

    def _prune(self, trial: TrialState) -> None:
        best = best_checkpoint(trial, self._state)
        for checkpoint in trial.checkpoints[: -self._policy.checkpoints_per_trial]:
            if checkpoint is not best:
                self._drop(trial, checkpoint)

    def _meet_budget(self) -> None:
        budget = self._policy.checkpoint_budget
        if self._bytes <= budget:
            return
        worst_first = sorted(self._holders.values(), key=self._badness, reverse=True)
        # The leader may still be running, and so not be `best` yet.
        spared = {worst_first[-1], self._state.best}
        if len(self._state.objective.modes) > 1:
            spared.update(self._state.pareto_front())
        for trial in worst_first:
            for checkpoint in () if trial in spared else trial.checkpoints:
                if self._bytes > budget:
                    self._drop(trial, checkpoint)
        if self._bytes > budget:
            self._outbox.warn(
                f"checkpoints take {format_size(self._bytes)}, over checkpoint_budget="
                f"{format_size(budget)}, since the best trial's and those in use are never dropped",
                topic="checkpoint_budget",
            )

    def _badness(self, trial: TrialState) -> tuple[bool, bool, float, int]:
        loss = self._state.objective.loss(trial.metrics)
        return (
            trial.status in FAILURES,
            trial.cut_short,
            math.inf if loss is None else loss,
            trial.id,
        )

    def _drop(self, trial: TrialState, checkpoint: Checkpoint) -> None:
        needed = trial.status not in FINISHED and checkpoint is trial.resume_from
        if needed or checkpoint.path in self._pinned:
            return
        self._outbox.record({"event": "drop", "trial": trial.id, "path": checkpoint.path})
        self._outbox.command(Delete(checkpoint.path))
        self._bytes -= checkpoint.size
        if not trial.checkpoints:
            del self._holders[trial.id]
