"""Chooses the reports that a searcher sees while their trials run."""

from ..model.objective import Objective
from ..model.observation import Observation
from ..model.trial_state import TrialState
from .base import Searcher, with_outcome

_BITS = 3


def wants_progress(searcher: Searcher | None) -> bool:
    method = getattr(searcher, "tell_progress", None)
    return method is not None and getattr(method, "__func__", None) is not Searcher.tell_progress


def is_milestone(step: int, step_before: int) -> bool:
    """By steps and not by time, so that curves line up, and a resumed sweep chooses the same."""
    shift = max(step.bit_length() - _BITS, 0)
    return step <= step_before or step >> shift != step_before >> shift


class Progress:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._last_step: dict[int, int] = {}

    def reported(self, trial: TrialState) -> Observation | None:
        objective = self._objective
        if trial.confirms is not None or not is_milestone(
            trial.step, self._last_step.get(trial.id, 0)
        ):
            return None
        # An objective may be carried over from an earlier report, which is no news.
        if all(objective.loss(trial.last, n) is None for n in range(len(objective.modes))):
            return None
        self._last_step[trial.id] = trial.step
        seen = Observation(trial.id, dict(trial.params), None, trial.step)
        seen = with_outcome(seen, trial.ranked(objective), objective)
        return seen if seen.losses else None

    def finished(self, trial: TrialState) -> None:
        self._last_step.pop(trial.id, None)
