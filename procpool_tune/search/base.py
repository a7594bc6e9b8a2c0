"""The interface that every searcher implements."""

from collections.abc import Callable, Mapping
from typing import Any

from ..model.objective import Objective
from ..model.observation import Observation
from ..model.records import Metrics
from ..model.status import SUCCEEDED
from ..model.trial_state import TrialState
from ..public import public
from ..space.space import Space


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
