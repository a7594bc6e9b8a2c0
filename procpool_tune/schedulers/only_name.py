"""With no `metric`, tells whether the only name reported so far is meant as the objective."""

from ..model.status import SUCCEEDED
from ..model.trial import Trial


class OnlyName:
    """One report does not show it, since others may follow under other names.

    Nor is it one while its values are integers that have never improved, as an epoch's number is.
    """

    def __init__(self) -> None:
        self._last: dict[int, tuple[int, float]] = {}
        self._has_come_round = False
        self._is_a_count = True
        self._before: float | None = None
        self._now = 0.0

    @property
    def is_objective(self) -> bool:
        return self._has_come_round and not self._is_a_count

    def note(self, trial: Trial, loss: float) -> None:
        step, before = self._last.get(trial.id, (trial.step, loss))
        self._before, self._now = before if step < trial.step else None, loss
        self._last[trial.id] = trial.step, loss
        self._has_come_round |= self._before is not None
        has_improved = self._before is not None and loss < self._before
        self._is_a_count &= isinstance(loss, int) and not has_improved

    def has_reached(self, threshold: float) -> bool:
        """Whether the value just noted is at the threshold, or has risen past it."""
        rose_past = self._before is not None and self._before < threshold < self._now
        return self._now == threshold or rose_past

    def end(self, trial: Trial) -> None:
        reported = self._last.pop(trial.id, None) is not None
        self._has_come_round |= reported and trial.status in SUCCEEDED
