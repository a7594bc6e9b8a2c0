"""Remembers where each trial last gave a value, to tell when it passes a milestone."""

from ..model.trial import Trial


class Progress:
    """A trial that reports its objective every few steps is judged at its first value past one."""

    def __init__(self) -> None:
        self._last_step: dict[int, int] = {}

    def last(self, trial: Trial) -> int:
        return min(self._last_step.get(trial.id, 0), trial.step)

    def advance(self, trial: Trial) -> int:
        """Note a value at the trial's step, and return the step of the one before it."""
        before = min(self._last_step.get(trial.id, 0), trial.step - 1)
        self._last_step[trial.id] = trial.step
        return before
