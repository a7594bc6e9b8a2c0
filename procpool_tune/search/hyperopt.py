"""hyperopt's TPE, driven without `fmin`.

hyperopt's TPE on arrays. `tpe.suggest` walks every trial in Python, several times over.
"""

import math
import random
from collections.abc import Mapping
from typing import Any

import hyperopt
import numpy as np
from hyperopt import hp, tpe

from ..model.objective import Observation
from ..space.dimensions import Dimension, Options
from ..space.space import Params, Space
from .base import Repeatable, rankable_losses

_USUAL = {"gamma": 0.25, "n_EI_candidates": 24, "prior_weight": 1.0}

_MANY_TRIALS = 1_000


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


class HyperoptSearcher(Repeatable):
    """hyperopt models each dimension apart, from the trials in which it was active.

    So conditions need no translation: every dimension is suggested, and inactive ones are dropped.
    """

    def __init__(self, **settings: Any) -> None:
        """`settings` go to `tpe.suggest`."""
        self._settings = settings

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        if objectives > 1:
            raise ValueError('search="hyperopt" takes one objective; use "tpe" or "nsga2"')
        self._space = space
        self._labels = {name: f"d{index}" for index, name in enumerate(space.dimensions)}
        priors = [_prior(self._labels[name], shape) for name, shape in space.dimensions.items()]
        self._domain = hyperopt.Domain(None, priors)
        self._history = _History()
        self._columns = Columns(list(space.dimensions), self._settings)
        self._seeds = random.Random(seed)

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params:
        suggested: dict[str, Any] = {}
        is_large = len(self._history.documents) > max(
            _MANY_TRIALS, self._settings.get("n_startup_jobs", 0)
        )

        def pick(name: str, dimension: Dimension) -> float:
            if is_large:
                rng = np.random.default_rng(self._seeds.getrandbits(32))
                return _value(dimension, self._columns.suggest(name, dimension, rng))
            if not suggested:
                seed = self._seeds.getrandbits(32)
                (document,) = tpe.suggest(
                    [trial_id], self._domain, self._history, seed, verbose=False, **self._settings
                )
                suggested.update(document["misc"]["vals"])
            (value,) = suggested[self._labels[name]]
            return _value(dimension, value)

        self._history.documents.pop(trial_id, None)
        params = self._space.draw(pick, fixed)
        # Counting a trial in flight as the worst steers the next suggestion elsewhere.
        self._record(trial_id, params, math.inf)
        return params

    def tell(self, observation: Observation) -> None:
        self._record(observation.trial_id, observation.params, rankable_losses(observation, 1)[0])

    def _record(self, trial_id: int, params: Params, loss: float) -> None:
        values: dict[str, list[float]] = {label: [] for label in self._labels.values()}
        for name, value in params.items():
            dimension = self._space.dimensions[name]
            on_axis = value if isinstance(dimension, Options) else dimension.position(value)
            values[self._labels[name]] = [on_axis]
        self._columns.put(trial_id, {n: values[self._labels[n]][0] for n in params}, loss)
        ids = {label: [trial_id] * len(value) for label, value in values.items()}
        self._history.documents[trial_id] = {
            "tid": trial_id,
            "result": {"loss": loss},
            "misc": {"tid": trial_id, "idxs": ids, "vals": values},
        }


class _History(hyperopt.Trials):  # type: ignore[misc]
    """What `tpe.suggest` reads, without the copy of every trial that `Trials.refresh` makes."""

    def __init__(self) -> None:
        super().__init__(refresh=False)
        self.documents: dict[int, dict[str, Any]] = {}

    @property
    def trials(self) -> Any:
        return self.documents.values()


def _value(dimension: Dimension, on_axis: float) -> float:
    return int(on_axis) if isinstance(dimension, Options) else dimension.at(float(on_axis))


def _prior(label: str, dimension: Dimension) -> Any:
    if not isinstance(dimension, Options):
        # hyperopt's own quantised forms leave their bounds, and cost four times as much.
        return hp.uniform(label, 0, 1)
    if dimension.weights is None:
        return hp.randint(label, dimension.size)
    return hp.pchoice(label, [(weight, index) for index, weight in enumerate(dimension.weights)])
