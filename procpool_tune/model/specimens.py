"""A bounded sample of finished trials, from which even a long sweep's lessons are quick to draw."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .trial_state import TrialState

SUCCESS = ""
_MOST_SUCCESSES, _MOST_OF_A_CAUSE, _MOST_CAUSES = 600, 200, 20
_MOST_VALUES = 200


class Specimen(NamedTuple):
    id: int
    params: dict[str, Any]
    given: Mapping[str, Any]
    cut_at: int
    """The step at which it was cut short, or 0."""
    metric: str | None
    """The objective, as far as that was known when it ended."""
    loss: float | None


class Specimens:
    """Each outcome has a sample of its own, so that a rare failure is kept in full."""

    def __init__(self) -> None:
        self.by_outcome: dict[str, list[Specimen]] = {}
        self.one_in: dict[str, int] = {}

    def wants(self, outcome: str, trial: TrialState) -> bool:
        if outcome not in self.one_in:
            if outcome != SUCCESS and len(self.one_in) > _MOST_CAUSES:
                return False
            self.by_outcome[outcome], self.one_in[outcome] = [], 1
        return _is_drawn(trial.id, self.one_in[outcome]) and len(trial.params) <= _MOST_VALUES

    def add(self, outcome: str, specimen: Specimen) -> None:
        kept = self.by_outcome[outcome]
        kept.append(specimen)
        if len(kept) > (_MOST_SUCCESSES if outcome == SUCCESS else _MOST_OF_A_CAUSE):
            self.one_in[outcome] *= 2
            kept[:] = [other for other in kept if _is_drawn(other.id, self.one_in[outcome])]


def _is_drawn(trial_id: int, one_in: int) -> bool:
    # Every second id would be every second option of a grid.
    return trial_id * 0.6180339887498949 % 1 * one_in < 1
