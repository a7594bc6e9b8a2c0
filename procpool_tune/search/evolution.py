"""rustuna's CMA-ES and NSGA-II."""

import math
import random
from collections.abc import Mapping
from typing import Any

import rustuna

from ..model.objective import Observation
from ..space.dimensions import Options
from ..space.space import Params, Space
from .base import Repeatable, rankable_losses
from .studies import StudySearcher, require_numbers

_POPULATION = 24
_STRIDE = 0.08


class _Evolution(StudySearcher, Repeatable):
    def _finish(self, trial: Any, observation: Observation) -> None:
        self._study.tell(trial.number, rankable_losses(observation, self._objectives))

    def _adopt(self, observation: Observation) -> None:
        # These samplers ignore `add_trial`: only what they were asked for joins a generation.
        self.ask(observation.trial_id, observation.params)
        self._finish(self._in_flight.pop(observation.trial_id)[0], observation)


class CmaEsSearcher(_Evolution):
    def setup(self, space: Space, objectives: int, seed: int) -> None:
        require_numbers('search="cmaes"', space, objectives)
        self._open(space, objectives, rustuna, rustuna.samplers.CmaEsSampler(seed=seed))


class Nsga2Searcher(_Evolution):
    """rustuna mutates only by drawing anew, which cannot refine a number. This adds small steps."""

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        count = max(len(space.dimensions), 1)
        sampler = rustuna.samplers.NSGAIISampler(
            seed=seed, population_size=_POPULATION, mutation_prob=min(0.5 / count, 0.1)
        )
        self._open(space, objectives, rustuna, sampler)
        self._dice = random.Random(seed)
        self._stride = _STRIDE / math.sqrt(count)

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params:
        params = dict(super().ask(trial_id, fixed) or {})
        for name, value in params.items():
            dimension = self._space.dimensions[name]
            if name not in fixed and not isinstance(dimension, Options):
                position = dimension.position(value) + self._dice.gauss(0, self._stride)
                # Reflected at both ends, so that values do not pile up there.
                params[name] = dimension.at(abs((position + 1) % 2 - 1))
        return params
