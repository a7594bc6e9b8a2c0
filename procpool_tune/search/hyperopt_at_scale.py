"""hyperopt's TPE on arrays. `tpe.suggest` walks every trial in Python, several times over."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from hyperopt import tpe

from ..space.dimensions import Dimension, Options

_USUAL = {"gamma": 0.25, "n_EI_candidates": 24, "prior_weight": 1.0}


class Columns:
    """Each trial's loss and its place on each axis, by its id. NaN stands for none."""

    def __init__(self, names: list[str], settings: Mapping[str, Any]) -> None:
        self._rows = {name: index for index, name in enumerate(names, 1)}
        self._table = np.full((len(names) + 1, 0), np.nan)
        self._settings = {**_USUAL, **settings}
        self._ids: dict[int, int] = {}

    def put(self, trial_id: int, on_axes: Mapping[str, float], loss: float) -> None:
        column = self._ids.setdefault(trial_id, len(self._ids))
        if column == self._table.shape[1]:
            self._table = np.pad(self._table, ((0, 0), (0, column + 1)), constant_values=np.nan)
        self._table[:, column] = np.nan
        self._table[0, column] = loss
        for name, value in on_axes.items():
            self._table[self._rows[name], column] = value

    def suggest(self, name: str, dimension: Dimension, rng: np.random.Generator) -> float:
        losses, values = self._table[[0, self._rows[name]], : len(self._ids)]
        count = min(math.ceil(self._settings["gamma"] * math.sqrt(len(losses))), tpe.DEFAULT_LF)
        is_good = np.zeros(len(losses), dtype=bool)
        is_good[np.argsort(losses)[:count]] = True
        good, rest = (values[side & ~np.isnan(values)] for side in (is_good, ~is_good))
        size, weight = self._settings["n_EI_candidates"], self._settings["prior_weight"]
        if isinstance(dimension, Options):
            below, above = (_odds(side, dimension, weight) for side in (good, rest))
            candidates = rng.choice(dimension.size, size, p=below)
            gains = below[candidates] / above[candidates]
        else:
            below, above = (
                tpe.adaptive_parzen_normal(side, weight, 0.5, 1.0) for side in (good, rest)
            )
            candidates = tpe.GMM1(*below, low=0, high=1, rng=rng, size=(size,))
            gains = tpe.GMM1_lpdf(candidates, *below, 0, 1) - tpe.GMM1_lpdf(
                candidates, *above, 0, 1
            )
        return float(candidates[np.argmax(gains)])


def _odds(chosen: Any, dimension: Options, prior_weight: float) -> Any:
    recency = tpe.linear_forgetting_weights(len(chosen), tpe.DEFAULT_LF)
    prior = np.array(dimension.weights or np.ones(dimension.size))
    counts = (
        np.bincount(chosen.astype(int), recency, dimension.size)
        + prior_weight * prior / prior.mean()
    )
    return counts / counts.sum()
