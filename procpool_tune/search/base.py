"""Orders finished, cut-short and failed trials, for samplers that learn from ranks alone.

Chooses the reports that a searcher sees while their trials run.

The interface that every searcher implements.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ..model.objective import Objective, Observation
from ..model.records import Metrics
from ..model.status import SUCCEEDED
from ..model.trial_state import TrialState
from ..public import public
from ..space.space import Space

_BITS = 3

_WORSE_THAN_ANY_RESULT = 1e200


@public
class Searcher:
    """Suggests parameters, and learns from how they did.

    `setup` is called on the caller's thread. The others are then called one at a time, on a
    thread of their own, so they may be slow. If one raises, the sweep stops with `SweepError`.

    A searcher stores nothing. A resumed sweep calls `setup`, and tells it everything again. So
    does `procpool-tune rerun`, on the searcher's own thread.
    """

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        """Forget any earlier sweep. Raise ValueError for a problem that it cannot handle."""
        raise NotImplementedError

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return `space.draw(pick, fixed)` for a `pick` of its own, or None to add no more trials.

        `fixed` holds what the grid or `points_to_evaluate` has settled. A second call with the same
        id withdraws the first suggestion. Trials asked for and not yet told are in flight.
        """
        raise NotImplementedError

    def tell(self, observation: Observation) -> None:
        """Learn from a finished trial. After a resume, this searcher may not have suggested it."""

    def tell_progress(self, observation: Observation) -> None:
        """Learn from a running trial: at steps 1 to 8, and then four times for each doubling.

        A step may come again after a retry, and then replaces those from there on.
        """

    def restrict(self, allows: Callable[[Mapping[str, Any]], bool]) -> None:
        """Called after `setup` if there is a `where`, with a test of params.

        It need not be heeded: a suggestion that is rejected is asked for again.
        """


class Repeatable(Searcher):
    """A built-in one that is quick, and has no effects but its answers.

    A resumed sweep can ask it everything again, and so get the uninterrupted sweep's trials.
    """


def observe(trial: TrialState, objective: Objective) -> Observation:
    metrics = trial.ranked(objective) if trial.status in SUCCEEDED else None
    seen = Observation(trial.id, dict(trial.params), None, trial.step, trial.cut_short)
    return with_outcome(seen, metrics, objective)


def with_outcome(seen: Observation, metrics: Metrics | None, objective: Objective) -> Observation:
    if metrics is not None:
        seen = seen._replace(losses=objective.losses(metrics))
        if objective.constraints:
            seen.violations = objective.violations(metrics)
    return seen


def wants_progress(searcher: Searcher | None) -> bool:
    method = getattr(searcher, "tell_progress", None)
    return method is not None and getattr(method, "__func__", None) is not Searcher.tell_progress


def is_milestone(step: int, step_before: int) -> bool:
    """By steps and not by time, so that curves line up, and a resumed sweep chooses the same."""
    shift = max(step.bit_length() - _BITS, 0)
    return step <= step_before or step >> shift != step_before >> shift


class IntermediateResults:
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


def worst_losses(objectives: int) -> list[float]:
    return [4 * _WORSE_THAN_ANY_RESULT] * objectives


def rankable_losses(observation: Observation, objectives: int) -> list[float]:
    """Finished trials come first; then those cut short, the longest-lived first; then those that
    break constraints, the nearest first; then failures.
    """
    if observation.losses is None:
        return worst_losses(objectives)
    if excess := observation.excess:
        return [_WORSE_THAN_ANY_RESULT * (3.9 - 0.4 / (1 + excess))] * objectives
    if not observation.cut_short:
        return [min(float(loss), _WORSE_THAN_ANY_RESULT) for loss in observation.losses]
    # asinh keeps any finite loss within 711 of zero, so the loss only breaks ties between steps.
    return [
        _WORSE_THAN_ANY_RESULT * (1 + 1 / (observation.step + 1 - math.asinh(loss) / 1500))
        for loss in observation.losses
    ]
