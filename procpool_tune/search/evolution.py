"""The evolutionary searchers, CMA-ES and NSGA-II, which run on rustuna's samplers.

CMA-ES (covariance matrix adaptation) moves and reshapes a normal distribution towards the better
trials of each generation. It suits smooth, purely numeric problems. NSGA-II is a genetic algorithm
that selects by non-dominated rank, so it suits several objectives when trials are plentiful. Both
learn from ranks alone, so failures and early stops reach them through `rankable_losses`.
"""

import math
import random
from collections.abc import Mapping

import rustuna

from ..model.objective import Observation
from ..space.dimensions import Options
from ..space.space import Params, Space
from .base import ReplayableSearcher, rankable_losses
from .optuna_api import StudySearcher, StudyTrial, require_numbers

_POPULATION = 24
_STEP_SIZE = 0.08
"""The typical length of NSGA-II's extra step, where each dimension runs from 0 to 1."""


class _EvolutionarySearcher(StudySearcher, ReplayableSearcher):
    """The base of the searchers whose sampler keeps a population."""

    def _finish(self, trial: StudyTrial, observation: Observation) -> None:
        self._study.tell(trial.number, rankable_losses(observation, self._objectives))

    def _add_unasked(self, observation: Observation) -> None:
        # These samplers ignore `add_trial`: only what they were asked for joins a generation.
        self.ask(observation.trial_id, observation.params)
        self._finish(self._in_flight.pop(observation.trial_id)[0], observation)


class CmaEsSearcher(_EvolutionarySearcher):
    """Searches with CMA-ES, for `search="cmaes"`."""

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        require_numbers('search="cmaes"', space, objectives)
        self._open(space, objectives, rustuna, rustuna.samplers.CmaEsSampler(seed=seed))


class Nsga2Searcher(_EvolutionarySearcher):
    """Searches with NSGA-II, for `search="nsga2"`.

    rustuna mutates a value only by drawing it anew, which cannot refine a number. So `ask` adds a
    small Gaussian step to each number.
    """

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        count = max(len(space.dimensions), 1)
        sampler = rustuna.samplers.NSGAIISampler(
            seed=seed, population_size=_POPULATION, mutation_prob=min(0.5 / count, 0.1)
        )
        self._open(space, objectives, rustuna, sampler)
        self._rng = random.Random(seed)
        self._step_size = _STEP_SIZE / math.sqrt(count)

    def ask(self, trial_id: int, fixed: Mapping[str, float]) -> Params:
        params = dict(super().ask(trial_id, fixed) or {})
        for name, value in params.items():
            dimension = self._space.dimensions[name]
            if name not in fixed and not isinstance(dimension, Options):
                position = dimension.position(value) + self._rng.gauss(0, self._step_size)
                # The step is reflected at both ends, so that values do not pile up there.
                params[name] = dimension.at(abs((position + 1) % 2 - 1))
        return params
