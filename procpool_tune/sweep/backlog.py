"""The trials that are neither running nor finished."""

from collections import deque

from ..model.status import Status
from ..model.trial_state import TrialState
from .pool import Pool


class Backlog:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.queued: deque[TrialState] = deque()
        self.queued_alone: deque[TrialState] = deque()
        """Those that need their GPU to themselves."""
        self.paused: dict[int, TrialState] = {}

    def add(self, trial: TrialState) -> None:
        if trial.status is Status.PAUSED:
            self.paused[trial.id] = trial
        elif trial.alone and self._pool.any_shared:
            self.queued_alone.append(trial)
        else:
            self.queued.append(trial)

    def remove(self, trial: TrialState) -> None:
        self.paused.pop(trial.id, None)
        for queue in (self.queued, self.queued_alone):
            if trial in queue:
                queue.remove(trial)

    def take(self) -> TrialState:
        return self.queued.popleft()

    def take_paused(self, trial_id: int) -> TrialState:
        return self.paused.pop(trial_id)
