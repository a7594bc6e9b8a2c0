"""Population based training (Jaderberg et al., 2017), in generations."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..model import options
from ..model.trial import Trial
from ..public import public
from ..space.generators import seeded_generators
from .base import Decision, Restart, Scheduler, SweepView, require_one_objective
from .mutations import Mutations
from .rungs import Progress
from .standings import breaks_a_constraint


@public
class PBT(Scheduler):
    """Every `interval` reports, the worst trials take over the checkpoints of the best.

    The population is all of the sweep's trials. They pause for one another, so there may be more
    of them than workers. It needs checkpoints.

    Args:
        interval: Reports between two comparisons.
        mutations: What may change, nested as the config is. Each entry is a distribution, a list
            of values, or a function that draws one. By default, the space's continuous ranges.
        quantile: The share that is replaced, and the share that is copied.
        resample_probability: The chance that an entry is drawn anew. Otherwise a number is
            multiplied by one of `factors`, within its bounds, and a list moves to a neighbour.
        explore: Takes the mutated config, and returns the one to use.
    """

    def __init__(
        self,
        *,
        interval: int = 1,
        mutations: Mapping[Any, Any] | None = None,
        quantile: float = 0.25,
        resample_probability: float = 0.25,
        factors: Sequence[float] = (0.8, 1.2),
        explore: Callable[[Any], Mapping[Any, Any]] | None = None,
    ) -> None:
        self.interval = options.whole("interval", interval, 1)
        if not 0 < options.number("quantile", quantile) <= 0.5:
            raise ValueError(f"quantile must be above 0 and at most 0.5, not {quantile}")
        if not 0 <= options.number("resample_probability", resample_probability) <= 1:
            raise ValueError(f"resample_probability must be 0 to 1, not {resample_probability}")
        if not factors:
            raise ValueError("factors is empty; give at least one, such as (0.8, 1.2)")
        self.mutations = mutations
        self.quantile = quantile
        self.resample_probability = resample_probability
        self.factors = [options.positive("factors", factor) for factor in factors]
        self.explore = explore

    def setup(self, sweep: SweepView) -> None:
        require_one_objective(self, sweep)
        if sweep.total == math.inf:
            raise ValueError(
                "PBT's population is the sweep's trials, so num_samples cannot be None"
            )
        self._mutations = Mutations(self.mutations, sweep.space)
        if not (self._mutations.entries or self.explore):
            raise ValueError("PBT has nothing to change; give it mutations={...}")
        self._seed = sweep.seed
        self._progress = Progress()
        self._losses: dict[int, float] = {}

    def next_decision(self, trial: Trial) -> float:
        return (self._progress.last(trial) // self.interval + 1) * self.interval

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if loss is None:
            return Decision.CONTINUE
        self._losses[trial.id] = loss
        due = self._progress.advance(trial) // self.interval < trial.step // self.interval
        return Decision.PAUSE if due else Decision.CONTINUE

    def review(self, paused: Sequence[Trial], stalled: bool) -> Mapping[int, Decision | Restart]:
        if not stalled:
            return {}
        losses = {trial.id: self._losses.get(trial.id, math.inf) for trial in paused}
        ranked = sorted(paused, key=lambda trial: (breaks_a_constraint(trial), losses[trial.id]))
        share = min(math.ceil(len(ranked) * self.quantile), len(ranked) // 2)
        leaders = [trial for trial in ranked[:share] if losses[trial.id] < math.inf]
        decisions: dict[int, Decision | Restart] = {}
        for place, trial in enumerate(ranked):
            lags = place >= len(ranked) - share or losses[trial.id] == math.inf
            decisions[trial.id] = (
                self._heir(trial, leaders) if lags and leaders else Decision.CONTINUE
            )
        return decisions

    def _heir(self, trial: Trial, leaders: Sequence[Trial]) -> Restart:
        dice = random.Random(f"{self._seed} {trial.id} {trial.step}")
        parent = dice.choice(leaders)
        config = parent.config
        with seeded_generators(dice.getrandbits(32)):
            changes = self._mutations.apply(config, dice, self.resample_probability, self.factors)
            return Restart(parent.id, self.explore(config) if self.explore else changes)
