"""How much each dimension matters, as its share in what explains the trials' ranks."""

import random

from ..model.errors import SweepError
from ..model.objective import Objective
from ..model.state import SweepState
from .base import observe
from .effects import fit
from .ranking import rankable_losses

_FEWEST_TRIALS = 4
_MOST_TRIALS = 10_000


def importances(state: SweepState, metric: str | None = None) -> dict[str, float]:
    known = state.objective
    metric = metric or next(iter(known.metrics), None)
    if metric is None or not (known.has_seen(metric) or metric in known.metrics):
        raise SweepError(f"importances need the name of a metric, one of: {known.names_seen()}")
    mode = known.modes[known.metrics.index(metric) if metric in known.metrics else 0]
    is_ranked_by_best = known.ranks_by_best and metric in known.metrics
    objective = Objective([metric], [mode], "best" if is_ranked_by_best else "last")
    ids = range(len(state.trials))
    trials = map(
        state.trials.__getitem__, random.Random(0).sample(ids, min(len(ids), _MOST_TRIALS))
    )
    observations = (observe(trial, objective) for trial in trials if trial.confirms is None)
    usable = [seen for seen in observations if seen.losses]
    if len(usable) < _FEWEST_TRIALS:
        raise SweepError(
            f"importances need at least {_FEWEST_TRIALS} trials that ended with a finite value of "
            f"{metric!r}, and there are {len(usable)}"
        )
    losses = [rankable_losses(observation, 1)[0] for observation in usable]
    effects = fit(state.space.dimensions, [seen.params for seen in usable], losses).effects
    # Those within the noise share alike, but for a remainder that keeps them in order.
    weights = {
        name: e.variance - e.noise if e.is_beyond_chance else 1e-4 + 1e-6 * e.variance
        for name, e in effects.items()
    }
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
