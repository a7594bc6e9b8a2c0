"""Estimates how much each parameter matters, as its share of the variance in the trials' ranks.

A share is the mean over the draws of the model in effects.py, so it reflects the uncertainty: with
few trials the shares stay close together. One parameter is said to matter most only if it does so
in most of the draws.

Under a scheduler, most trials are ranked by their first steps, at which other parameters may matter
than at the end. So a third of the draws then come from the trials that got further.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..model.errors import SweepError
from ..model.objective import Objective
from ..model.state import SweepState
from ..space.space import Params, Space
from . import effects

_FEWEST_TRIALS, _MOST_TRIALS = 4, 2_000
_SURE = 0.8
"""The share of the draws in which a parameter must matter most, for that to be said."""
_CHANCE_VARIANCE = 4
"""Divided by the number of trials, this is a variance that chance seldom gives an effect."""


class Outcome(NamedTuple):
    """A trial that ended with a finite loss."""

    params: Params
    cut_at: float
    """The progress at which it was cut short, or 0."""
    loss: float

    @property
    def key(self) -> tuple[float, ...]:
        """Trials that ran to their end sort first, and then those that were cut short latest."""
        return self.cut_at > 0, -self.cut_at, self.loss


class Importances(NamedTuple):
    """What the trials show of which parameters matter."""

    shares: dict[str, float]
    """Each dimension's share, the largest first. They add up to 1."""
    leader: str | None
    """The dimension that clearly matters most, if one does."""


class Fits(NamedTuple):
    """The two fits of the model on which conclusions rest."""

    everything: effects.Effects
    further: effects.Effects
    """The fit to the trials that got past the first rung. With no rung, it is the same fit."""
    trials: int


def fit(space: Space, outcomes: Sequence[Outcome]) -> Fits:
    def to(some: Sequence[Outcome]) -> effects.Effects:
        return effects.fit(space, [one.params for one in some], [one.key for one in some])

    first_cut = min((one.cut_at for one in outcomes if one.cut_at), default=math.inf)
    further = [one for one in outcomes if not one.cut_at or one.cut_at > first_cut]
    everything = to(outcomes)
    differs = 0 < len(further) < len(outcomes)
    return Fits(everything, to(further) if differs else everything, len(outcomes))


def estimate(fits: Fits) -> Importances:
    model = fits.everything
    third = len(model.variances) // 3
    draws = np.vstack([fits.further.variances[:third], model.variances[third:]])
    # Where no dimension can vary, all have no effect, and so have equal shares.
    means = effects.as_shares(draws).mean(0) + 1e-12
    names = [axis.node.name for axis in model.axes]
    order = np.argsort(-means, kind="stable")
    # Among effects that are all chance, one is still the largest.
    is_real = draws[:, order[0]] > _CHANCE_VARIANCE / fits.trials
    is_clear = (is_real & (draws.argmax(1) == order[0])).mean() >= _SURE
    shares = {names[index]: float(means[index] / means.sum()) for index in order}
    return Importances(shares, names[order[0]] if is_clear else None)


def importances(state: SweepState, metric: str | None = None) -> Importances:
    """Return each dimension's importance for a metric, which is by default the first objective."""
    known = state.objective
    metric = metric or next(iter(known.metrics), None)
    if metric is None or not (known.has_seen(metric) or metric in known.metrics):
        raise SweepError(f"importances need the name of a metric, one of: {known.names_seen()}")
    mode = known.modes[known.metrics.index(metric) if metric in known.metrics else 0]
    wanted, ids, outcomes = Objective([metric], [mode]), range(len(state.trials)), []
    for trial_id in sorted(random.Random(0).sample(ids, min(len(ids), 5 * _MOST_TRIALS))):
        trial = state.trials[trial_id]
        losses = wanted.losses(trial.ranked(known) if metric in known.metrics else trial.metrics)
        if losses and trial.has_result and trial.confirms is None:
            cut_at = max(trial.trained(known), 1) * trial.cut_short
            outcomes.append(Outcome(trial.params, cut_at, float(losses[0])))
    if len(outcomes) < _FEWEST_TRIALS:
        raise SweepError(
            f"too few trials: importances need at least {_FEWEST_TRIALS} trials that ended with a "
            f"finite value of {metric!r}, and there are {len(outcomes)}"
        )
    if not state.space.dimensions:
        return Importances({}, None)
    if len(outcomes) > _MOST_TRIALS:
        outcomes = random.Random(0).sample(outcomes, _MOST_TRIALS)
    return estimate(fit(state.space, outcomes))
