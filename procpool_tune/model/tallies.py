"""What is worth knowing of a sweep's finished trials, kept without going over them again."""

import math
from typing import NamedTuple

from .front import Front
from .metrics import RETURNED, value_at
from .objective import Objective
from .status import FAILURES, SUCCEEDED, Status
from .trial_state import TrialState

_MOST_CAUSES, _MOST_FIRST_FAILURES, _EXAMPLES = 1_000, 100, 5


class Failures(NamedTuple):
    trials: int
    examples: list[int]
    """The lowest few of their ids."""


class Tallies:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.front = Front()
        """Kept only for several objectives."""
        self.failures: dict[str, Failures] = {}
        """By cause."""
        self.first_failures: dict[str, tuple[int, str]] = {}
        """For each cause, the first attempt to fail so: its trial, and its error."""
        self._leaders: dict[str, tuple[tuple[bool, float, int], TrialState]] = {}

    @property
    def best(self) -> TrialState | None:
        """By the first objective."""
        leader = self._leaders.get(self._objective.metrics[0]) if self._objective.metrics else None
        return leader[1] if leader else None

    @property
    def leaders(self) -> list[TrialState]:
        """All that `best` could turn out to be, of the trials so far."""
        return [trial for _, trial in self._leaders.values()]

    def failures_by_cause(self) -> list[tuple[str, Failures]]:
        """The commonest first."""
        return sorted(self.failures.items(), key=lambda item: (-item[1].trials, item[1].examples))

    def attempt_failed(self, trial_id: int, status: Status, error: str) -> None:
        if len(self.first_failures) < _MOST_FIRST_FAILURES:
            self.first_failures.setdefault(cause(status, error), (trial_id, error))

    def add(self, trial: TrialState) -> None:
        if trial.status in SUCCEEDED:
            self._rank(trial)
        elif trial.status in FAILURES:
            name = cause(trial.status, trial.error or "")
            if name not in self.failures and len(self.failures) >= _MOST_CAUSES:
                name = f"{trial.status}: other"
            count, examples = self.failures.get(name, (0, []))
            self.failures[name] = Failures(count + 1, sorted([*examples, trial.id])[:_EXAMPLES])

    def _rank(self, trial: TrialState) -> None:
        objective = self._objective
        if len(objective.modes) > 1:
            if (losses := objective.losses(trial.metrics)) is None:
                return
            self.front.add(trial.id, losses, trial.cut_short)
        # While none is named, a later trial may yet make the returned number the objective.
        may_change = not objective.named and RETURNED not in objective.metrics
        for name in (*objective.metrics, RETURNED) if may_change else objective.metrics[:1]:
            loss = objective.signed(value_at(trial.metrics, name))
            if loss is not None and loss < math.inf:
                rank = (trial.cut_short, loss, trial.id)
                if name not in self._leaders or rank < self._leaders[name][0]:
                    self._leaders[name] = rank, trial


def cause(status: str, error: str) -> str:
    """What failures of one kind have in common: the status, and the exception's type or signal."""
    if status in (Status.TIMED_OUT, Status.OUT_OF_MEMORY):
        return str(status)
    headline = error.partition("\n")[0]
    return f"{status}: {headline.partition(':')[0][:100]}"
