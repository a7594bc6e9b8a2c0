"""hyperopt's TPE, driven without `fmin`."""

import math
import random
from collections.abc import Mapping
from typing import Any

import hyperopt
import numpy as np
from hyperopt import hp, tpe

from ..model.observation import Observation
from ..space.dimensions import Dimension, Options
from ..space.nodes import Params
from ..space.space import Space
from .base import Repeatable
from .hyperopt_at_scale import Columns
from .ranking import rankable_losses

_MANY_TRIALS = 1_000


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
