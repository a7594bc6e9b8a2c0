"""The interface that every searcher implements, and the observations that a searcher is given.

A searcher never sees a trial's state, only an `Observation` made from it. The live sweep and a
resumed one make their observations with the same functions here, so that both tell a searcher the
same things.

TPE and the evolutionary samplers learn from the order of results alone, and have no notion of a
failure, an early stop or a constraint. `rankable_losses` encodes all three as losses that sort in
the right order.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ..model.objective import Objective, Observation
from ..model.records import Metrics
from ..model.status import SUCCEEDED
from ..model.trial_state import TrialState
from ..public import public
from ..space.space import Params, Space

_MILESTONE_BITS = 3
"""A step is a milestone when any of this many leading bits of its number changes."""

_WORSE_THAN_ANY_RESULT = 1e200


@public
class Searcher:
    """The base class of searchers, which choose the trials' configs and learn from the results.

    A subclass must have `setup` and `ask`. The other methods are optional.

    `setup` is first called on the thread that called `run`. The other methods are then called one
    at a time, on a thread of their own, so they may be slow. If one raises, the sweep stops with
    `SweepError`.

    A searcher need not save its state. A resumed sweep calls `setup`, and then repeats the calls of
    `tell_progress` and `tell`. The commands `procpool-tune rerun` and `procpool-tune discard` also
    call `setup` again, on the searcher's own thread. The searcher is then told the results that
    still hold.

    Examples:
        ```python
        class Diagonal(pt.Searcher):
            def setup(self, space, objectives, seed):
                self.space = space

            def ask(self, trial_id, fixed):
                position = trial_id * 0.618 % 1
                return self.space.draw(lambda name, dimension: dimension.at(position), fixed)

        pt.run(lambda c: c["x"] ** 2, {"x": pt.uniform(-1, 1)}, num_samples=4, search=Diagonal())
        ```
    """

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        """Get ready for a sweep, and forget any earlier one.

        Args:
            space: The search space. Each hyperparameter that varies is one dimension of it.
                `space.dimensions` maps their names to a `Range`, a `Normal` or `Options`.
                `space.conditional` has the names of those that only some configs have. `space.draw`
                is described under `ask`.
            objectives: How many objectives the sweep has.
            seed: The seed for the searcher's random choices.

        Raises:
            ValueError: The searcher cannot handle this sweep.
        """
        raise NotImplementedError

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params | None:
        """Suggest the hyperparameters for one trial.

        Make the suggestion with `space.draw(pick, fixed)`. That calls your function
        `pick(name, dimension)` for each value that it needs. With several workers, `ask` is called
        again before the earlier trials have results.

        Args:
            trial_id: The id of the new trial. A second call with the same id withdraws the first
                suggestion.
            fixed: The values that a grid or `points_to_evaluate` has already settled, by name.

        Returns:
            The dict that `space.draw` returned, or None to add no more trials to the sweep.
        """
        raise NotImplementedError

    def tell(self, observation: Observation) -> None:
        """Learn from a finished trial. By default, this does nothing.

        Args:
            observation: The trial's values and its result. It may be a trial that this searcher did
                not suggest, as after a resume.
        """

    def tell_progress(self, observation: Observation) -> None:
        """Learn from a trial that is still running. By default, this does nothing.

        It is called when the trial's progress is 1 to 8, and then four times for each doubling of
        it. A step may come again, if the trial is retried or goes back to an earlier checkpoint. It
        then replaces what you were told from that step on.

        Args:
            observation: The trial's values and its result so far. `observation.step` is its
                progress.
        """

    def restrict(self, allows: Callable[[Mapping[str, Any]], bool]) -> None:
        """Receive a test of whether the sweep's `where` accepts a suggestion.

        This is called after `setup`, and only if the sweep has a `where`. You may ignore it,
        because the sweep asks again when a suggestion is rejected.

        Args:
            allows: A function that takes a dict like the one that `ask` returns, and returns
                whether `where` accepts it.
        """


class ReplayableSearcher(Searcher):
    """A built-in searcher that is quick, and has no effects apart from its suggestions.

    A resumed sweep can replay every ask and tell on such a searcher, and so go on to make the same
    trials as an uninterrupted sweep. See resuming.py.
    """

    def tell_pause(self, observation: Observation) -> None:
        """Learn that a trial has paused. It may go on later, or never."""

    def tell_trials_left(self, count: float) -> None:
        """Take an estimate of how many more trials the sweep will have. It may be infinite."""


class InteractiveSearcher(Searcher):
    """A searcher that chooses a trial's parameters while it runs, as an Optuna study does.

    Its space is empty. The trial sends it queries, and the sweep records what each one has drawn.
    """

    def reply(self, trial_id: int, query: Any) -> tuple[bytes, dict[str, object]]:
        """Return the reply to a query, which is JSON, and the parameters that it has drawn."""
        raise NotImplementedError


def observe(trial: TrialState, objective: Objective) -> Observation:
    """Return what a searcher is told of a finished trial."""
    metrics = trial.ranked(objective) if trial.status in SUCCEEDED else None
    step = math.ceil(trial.trained(objective))
    observation = Observation(trial.id, dict(trial.params), None, step, trial.cut_short)
    return _with_outcome(observation, metrics, objective)


def _with_outcome(
    observation: Observation, metrics: Metrics | None, objective: Objective
) -> Observation:
    """Return the observation with the losses and constraint violations that `metrics` give."""
    if metrics is not None:
        observation = observation._replace(losses=objective.losses(metrics))
        if objective.constraints:
            observation.violations = objective.violations(metrics)
    return observation


def wants_progress(searcher: Searcher | None) -> bool:
    """Return whether the searcher overrides `tell_progress`."""
    method = getattr(searcher, "tell_progress", None)
    return method is not None and getattr(method, "__func__", None) is not Searcher.tell_progress


def is_milestone(step: int, step_before: int) -> bool:
    """Return whether a searcher should see the report at `step`, given the last step that it saw.

    Milestones are steps 1 to 8, and then four for each doubling. They go by steps and not by time,
    so that the curves of different trials line up, and a resumed sweep chooses the same reports.
    """
    shift = max(step.bit_length() - _MILESTONE_BITS, 0)
    return step >> shift != step_before >> shift


class IntermediateResults:
    """Chooses which reports of running trials the searcher sees, so that a flood costs little."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._last_seen: dict[int, tuple[int, int]] = {}
        """For each running trial, the last report that the searcher saw, and its step."""

    def reported(self, trial: TrialState) -> Observation | None:
        """Return the observation for a trial's latest report, or None to leave that report out."""
        objective = self._objective
        step = math.ceil(trial.trained(objective))
        last_report, last_step = self._last_seen.get(trial.id, (0, 0))
        is_a_retry = trial.step <= last_report
        if trial.confirms is not None or not (is_a_retry or is_milestone(step, last_step)):
            return None
        # An objective may be carried over from an earlier report, and then says nothing new.
        if all(objective.loss(trial.last, n) is None for n in range(len(objective.modes))):
            return None
        self._last_seen[trial.id] = trial.step, step
        return self._observe(trial, cut_short=False)

    def paused(self, trial: TrialState) -> Observation | None:
        """Return the observation for a trial that has paused, and so may never train further."""
        return self._observe(trial, cut_short=True)

    def finished(self, trial: TrialState) -> None:
        self._last_seen.pop(trial.id, None)

    def _observe(self, trial: TrialState, cut_short: bool) -> Observation | None:
        objective = self._objective
        step = math.ceil(trial.trained(objective))
        observation = Observation(trial.id, dict(trial.params), None, step, cut_short)
        observation = _with_outcome(observation, trial.ranked(objective), objective)
        return observation if observation.losses else None


def worst_losses(objectives: int) -> list[float]:
    """Return the losses of a failure, which rank below everything else."""
    return [4 * _WORSE_THAN_ANY_RESULT] * objectives


def rankable_losses(observation: Observation, objectives: int) -> list[float]:
    """Return losses that put every kind of outcome in order, for a sampler that uses only ranks.

    Finished trials come first, with their own losses. Trials that were cut short follow, the
    longest-lived first. Then come those that break constraints, the nearest to feasible first, and
    last the failures.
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
