"""hyperopt's tree-structured Parzen estimator (TPE; Bergstra et al., 2011), without `fmin`.

This searcher is for sweeps that must keep hyperopt's algorithm; tpe.py is faster and finds better
configs. `fmin` wants to run the trials itself, so we call `tpe.suggest` directly, with a history
that we keep in hyperopt's format.

`tpe.suggest` walks every trial in Python, several times over, which is too slow for a large sweep.
Past 1,000 trials, `_ArrayTpe` does the same computation on arrays. A test checks that the two
agree.
"""

import math
import random
from collections.abc import Iterable, Mapping

import hyperopt
import numpy as np
from hyperopt import hp, tpe
from hyperopt.pyll import Apply
from numpy.typing import NDArray

from ..model.objective import Observation
from ..space.dimensions import Dimension, Options
from ..space.space import Params, Space
from .base import ReplayableSearcher, rankable_losses

_DEFAULT_SETTINGS = {"gamma": 0.25, "n_EI_candidates": 24, "prior_weight": 1.0}
"""The defaults of `tpe.suggest`."""

_MANY_TRIALS = 1_000


class _ArrayTpe:
    """Makes hyperopt's suggestion for one dimension, from a history that is kept in one array.

    The array has a column for each trial. Its first row holds the losses, and each further row one
    dimension's encoded values, with NaN where the dimension was not active.
    """

    def __init__(self, names: list[str], settings: Mapping[str, float]) -> None:
        self._rows = {name: index for index, name in enumerate(names, 1)}
        self._table = np.full((len(names) + 1, 0), np.nan)
        self._settings = {**_DEFAULT_SETTINGS, **settings}
        self._ids: dict[int, int] = {}

    def put(self, trial_id: int, encoded: Mapping[str, float], loss: float) -> None:
        """Add a trial, or replace the one with that id."""
        column = self._ids.setdefault(trial_id, len(self._ids))
        if column == self._table.shape[1]:
            self._table = np.pad(self._table, ((0, 0), (0, column + 1)), constant_values=np.nan)
        self._table[:, column] = np.nan
        self._table[0, column] = loss
        for name, value in encoded.items():
            self._table[self._rows[name], column] = value

    def suggest(self, name: str, dimension: Dimension, rng: np.random.Generator) -> float:
        """Return the candidate that is likeliest among the good trials, relative to the rest."""
        losses, values = self._table[[0, self._rows[name]], : len(self._ids)]
        count = min(math.ceil(self._settings["gamma"] * math.sqrt(len(losses))), tpe.DEFAULT_LF)
        is_good = np.zeros(len(losses), dtype=bool)
        is_good[np.argsort(losses)[:count]] = True
        good, rest = (values[side & ~np.isnan(values)] for side in (is_good, ~is_good))
        size, weight = int(self._settings["n_EI_candidates"]), self._settings["prior_weight"]
        if isinstance(dimension, Options):
            below, above = (_option_probabilities(side, dimension, weight) for side in (good, rest))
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


def _option_probabilities(
    chosen: NDArray[np.float64], dimension: Options, prior_weight: float
) -> NDArray[np.float64]:
    """Return each option's probability, from its prior and from how often it was `chosen`."""
    recency = tpe.linear_forgetting_weights(len(chosen), tpe.DEFAULT_LF)
    prior = np.array(dimension.weights or np.ones(dimension.size))
    counts = (
        np.bincount(chosen.astype(int), recency, dimension.size)
        + prior_weight * prior / prior.mean()
    )
    return np.asarray(counts / counts.sum())


class HyperoptSearcher(ReplayableSearcher):
    """Searches with hyperopt's TPE, for `search="hyperopt"` and Ray Tune's `HyperOptSearch`.

    hyperopt models each dimension separately, from the trials in which it was active. So conditions
    need no translation: every dimension is suggested, and the inactive ones are dropped.
    """

    def __init__(self, **settings: float) -> None:
        """Keep `settings`, which are keyword arguments for `tpe.suggest`."""
        self._settings = settings

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        if objectives > 1:
            raise ValueError('search="hyperopt" takes one objective; use "tpe" or "nsga2"')
        self._space = space
        self._labels = {name: f"d{index}" for index, name in enumerate(space.dimensions)}
        priors = [_prior(self._labels[name], shape) for name, shape in space.dimensions.items()]
        self._domain = hyperopt.Domain(None, priors)
        self._history = _History()
        self._columns = _ArrayTpe(list(space.dimensions), self._settings)
        self._seeds = random.Random(seed)

    def ask(self, trial_id: int, fixed: Mapping[str, float]) -> Params:
        suggested: dict[str, list[float]] = {}
        is_large = len(self._history.documents) > max(
            _MANY_TRIALS, self._settings.get("n_startup_jobs", 0)
        )

        def pick(name: str, dimension: Dimension) -> float:
            if is_large:
                rng = np.random.default_rng(self._seeds.getrandbits(32))
                return _decode(dimension, self._columns.suggest(name, dimension, rng))
            if not suggested:
                seed = self._seeds.getrandbits(32)
                (document,) = tpe.suggest(
                    [trial_id], self._domain, self._history, seed, verbose=False, **self._settings
                )
                suggested.update(document["misc"]["vals"])
            (value,) = suggested[self._labels[name]]
            return _decode(dimension, value)

        # A second ask for one trial withdraws the first.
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
            encoded = value if isinstance(dimension, Options) else dimension.position(value)
            values[self._labels[name]] = [encoded]
        self._columns.put(trial_id, {n: values[self._labels[n]][0] for n in params}, loss)
        ids = {label: [trial_id] * len(value) for label, value in values.items()}
        self._history.documents[trial_id] = {
            "tid": trial_id,
            "result": {"loss": loss},
            "misc": {"tid": trial_id, "idxs": ids, "vals": values},
        }


class _History(hyperopt.Trials):  # type: ignore[misc]
    """The trials as `tpe.suggest` reads them, without the copy of each that `refresh` makes."""

    def __init__(self) -> None:
        super().__init__(refresh=False)
        self.documents: dict[int, dict[str, object]] = {}

    @property
    def trials(self) -> Iterable[dict[str, object]]:
        return self.documents.values()


def _decode(dimension: Dimension, encoded: float) -> float:
    """Turn hyperopt's value, an option's index or a position from 0 to 1, into a param."""
    return int(encoded) if isinstance(dimension, Options) else dimension.at(float(encoded))


def _prior(label: str, dimension: Dimension) -> Apply:
    if not isinstance(dimension, Options):
        # hyperopt's own quantised forms leave their bounds, and cost four times as much.
        return hp.uniform(label, 0, 1)
    if dimension.weights is None:
        return hp.randint(label, dimension.size)
    return hp.pchoice(label, [(weight, index) for index, weight in enumerate(dimension.weights)])
