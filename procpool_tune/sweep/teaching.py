"""What the searcher is told."""

from ..model.orders import Tell
from ..model.trial_state import TrialState
from ..search.base import observe
from ..search.progress import Progress
from .outbox import Outbox


class Teacher:
    def __init__(self, outbox: Outbox, *, of_ends: bool, of_progress: bool) -> None:
        self._outbox = outbox
        self._of_ends = of_ends
        self._progress = Progress(outbox.state.objective) if of_progress else None

    def reported(self, trial: TrialState) -> None:
        if self._progress and (observation := self._progress.reported(trial)):
            self._outbox.command(Tell(observation, is_running=True))

    def finished(self, trial: TrialState) -> None:
        if self._progress:
            self._progress.finished(trial)
        if self._of_ends and trial.confirms is None:
            self._outbox.command(Tell(observe(trial, self._outbox.state.objective)))
