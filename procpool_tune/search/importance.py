"""Estimates how much each dimension matters, as its share of the variance in the trials' ranks.

The model is additive. Each dimension's values are put into a few bins, and each bin has an effect
on a trial's rank. The effects are fitted by backfitting: each dimension in turn takes the mean
residual of each of its bins. Ranks are used in place of losses, so that a few diverging trials
cannot dominate. Interactions between dimensions are not modelled.

The fit is plain Python. That is quick for some hundreds of trials, and saves importing numpy as a
sweep ends.
"""

import bisect
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..model.errors import SweepError
from ..model.objective import Objective
from ..model.state import SweepState
from ..space.dimensions import Dimension, Options
from .base import observe, rankable_losses

_ROUNDS = 3
_MOST_BINS = 10

_FEWEST_TRIALS = 4
_MOST_TRIALS = 10_000


class Effect(NamedTuple):
    """What one dimension explains of the trials' ranks."""

    variance: float
    """The share of the ranks' variance that the dimension explains."""
    noise: float
    """What that share would be by chance alone."""
    is_beyond_chance: bool
    """Whether `variance` exceeds `noise` by over four standard deviations of a chance effect."""
    fitted: dict[int, float]
    """The effect on each trial in which the dimension is active, by the trial's row."""


class AdditiveModel(NamedTuple):
    """A fitted model, in which a trial's rank is the sum of one effect for each dimension."""

    effects: dict[str, Effect]
    residuals: list[float]
    unexplained: float
    """The share of the variance that is left, adjusted for the degrees of freedom."""


def ranks(keys: Sequence[Any]) -> list[float]:
    """Return each key's rank, from 0 to 1. Keys may be anything sortable; ties share a rank."""
    ordered = sorted(keys)
    return [
        (bisect.bisect_left(ordered, key) + bisect.bisect_right(ordered, key)) / (2 * len(keys))
        for key in keys
    ]


def fit(
    dimensions: Mapping[str, Dimension], params: Sequence[Mapping[str, float]], keys: Sequence[Any]
) -> AdditiveModel:
    """Fit the model to trials that are given as their params and their keys.

    The lowest key is the best. A choice must come before the dimensions that depend on it.
    """
    residuals = [rank - 0.5 for rank in ranks(keys)]
    total = sum(r * r for r in residuals) or 1.0
    bins = {name: _bins(name, dimension, params) for name, dimension in dimensions.items()}
    fitted = {name: [0.0] * len(groups) for name, groups in bins.items()}
    # A searcher moves all dimensions at once, so the strongest has the first claim on a change.
    order = sorted(
        bins, key=lambda name: -_sum_of_squares(bins[name], _means(bins[name], residuals))
    )
    for name in order * _ROUNDS:
        for index, (rows, change) in enumerate(
            zip(bins[name], _means(bins[name], residuals), strict=True)
        ):
            fitted[name][index] += change
            for row in rows:
                residuals[row] -= change
    freedoms = {name: max(len(groups) - 1, 0) for name, groups in bins.items()}
    # The residual variance for each degree of freedom is what a dimension explains by chance.
    residual_freedoms = len(keys) - 1 - sum(freedoms.values())
    per_freedom = (
        sum(r * r for r in residuals) / total / residual_freedoms
        if residual_freedoms > 0
        else 1 / len(keys)
    )
    effects = {
        name: Effect(
            variance=(variance := _sum_of_squares(groups, fitted[name]) / total),
            noise=per_freedom * freedoms[name],
            is_beyond_chance=variance
            > per_freedom * (freedoms[name] + 4 * math.sqrt(2 * freedoms[name])),
            fitted={
                row: value for rows, value in zip(groups, fitted[name], strict=True) for row in rows
            },
        )
        for name, groups in bins.items()
    }
    return AdditiveModel(effects, residuals, min(per_freedom * len(keys), 1))


def _bins(
    name: str, dimension: Dimension, params: Sequence[Mapping[str, float]]
) -> list[list[int]]:
    """Group the rows in which a dimension is active: by value, or by quantile if there are many."""
    active = {row: values[name] for row, values in enumerate(params) if name in values}
    count = min(max(round(math.sqrt(len(active)) / 1.7), 2), _MOST_BINS)
    labels = list(active.values())
    if not isinstance(dimension, Options) and len(set(labels)) > count:
        labels = [int(rank * count) for rank in ranks(labels)]
    groups: dict[float, list[int]] = {}
    for row, label in zip(active, labels, strict=True):
        groups.setdefault(label, []).append(row)
    return list(groups.values())


def _means(groups: list[list[int]], residuals: list[float]) -> list[float]:
    """Return each bin's mean residual, less the mean over all the bins' rows.

    The centring keeps a conditional dimension from getting credit for the choice that activates it.
    """
    sums = [sum(map(residuals.__getitem__, rows)) for rows in groups]
    overall = sum(sums) / max(sum(map(len, groups)), 1)
    return [total / len(rows) - overall for total, rows in zip(sums, groups, strict=True)]


def _sum_of_squares(groups: list[list[int]], means: list[float]) -> float:
    return sum(len(rows) * mean * mean for rows, mean in zip(groups, means, strict=True))


def importances(state: SweepState, metric: str | None = None) -> dict[str, float]:
    """Return each dimension's importance for a metric, largest first. They add up to 1."""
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
    # Effects within the noise get equal weights, but for a remainder that keeps them in order.
    weights = {
        name: e.variance - e.noise if e.is_beyond_chance else 1e-4 + 1e-6 * e.variance
        for name, e in effects.items()
    }
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
