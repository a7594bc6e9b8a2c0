"""Ray's schedulers. Each holds one of ours, which is set up with Ray's arguments and defaults."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import procpool_tune as pt

from ...model.status import FINISHED
from ...schedulers.base import SweepView
from ...space.distributions import Distribution
from ...space.space import Config
from .spaces import Domain
from .time_attr import MedianRule, TimeAttr
from .unsupported import refuse


@dataclass
class FIFOScheduler:
    """Runs every trial to its end. It is also the base of the others, which set `scheduler`."""

    scheduler: pt.Scheduler | None = None
    metric: str | None = None
    mode: str | None = None
    defaults: dict[str, object] = field(default_factory=dict)
    """Entries that are added to the space if it lacks them."""
    pauses_every: int = 0
    """If this is not 0, a trial may be paused at its multiples, and so must save at them."""

    def fit_to(self, workers: int) -> None:
        """Tells the scheduler how many workers the sweep will have."""


class AsyncHyperBandScheduler(FIFOScheduler):
    """Stops poor trials early by asynchronous successive halving (ASHA)."""

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        max_t: float = 100,
        grace_period: float = 1,
        reduction_factor: float = 4,
        brackets: int = 1,
        stop_last_trials: bool = True,
        reward_attr: str | None = None,
    ) -> None:
        time = TimeAttr(time_attr)
        refuse("ASHAScheduler", "raise max_t", stop_last_trials=not stop_last_trials)
        asha = pt.ASHA(
            max_t=time.steps(max_t),
            grace_period=time.steps(grace_period),
            reduction_factor=reduction_factor,
            brackets=brackets,
        )
        objective = (reward_attr, "max") if reward_attr else (metric, mode)
        super().__init__(time.applied_to(asha), *objective)


ASHAScheduler = AsyncHyperBandScheduler


class HyperBandScheduler(FIFOScheduler):
    """Pauses trials at each rung, and continues only the best. Trials must save checkpoints."""

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        max_t: float = 81,
        reduction_factor: float = 3,
        stop_last_trials: bool = True,
    ) -> None:
        time = TimeAttr(time_attr)
        refuse("HyperBandScheduler", "raise max_t", stop_last_trials=not stop_last_trials)
        hyperband = pt.HyperBand(
            max_t=time.steps(max_t),
            grace_period=time.steps(min(max_t, 1)),
            reduction_factor=reduction_factor,
        )
        super().__init__(time.applied_to(hyperband), metric, mode, pauses_every=1)


class MedianStoppingRule(FIFOScheduler):
    """Stops a trial that does worse than the median of the others at the same time."""

    def __init__(
        self,
        time_attr: str = "time_total_s",
        metric: str | None = None,
        mode: str | None = None,
        grace_period: float = 60,
        min_samples_required: int = 3,
        min_time_slice: int = 0,
        hard_stop: bool = True,
    ) -> None:
        time = TimeAttr(time_attr)
        refuse("MedianStoppingRule", min_time_slice=min_time_slice, hard_stop=not hard_stop)
        super().__init__(MedianRule(time, grace_period, min_samples_required), metric, mode)


class PBT(pt.PBT):
    """Extends procpool_tune's PBT with Ray's burn-in period and its asynchronous mode.

    The base class works in generations, in which every trial pauses and then restarts from its
    checkpoint. In Ray only a trial that lags is restarted. Many scripts rely on that, since they
    save no count of epochs. So if every trial has a worker, only one that lags is paused here too.
    """

    burn_in = 0
    """No trial is replaced before this step."""
    workers = 0
    """The number of workers, or 0 to work in generations however many there are."""

    def setup(self, sweep: SweepView) -> None:
        super().setup(sweep)
        self._trials, self._in_generations = sweep.trials, sweep.total > self.workers

    def on_report(self, trial: pt.Trial, loss: float | None) -> pt.Decision:
        decision = super().on_report(trial, loss)
        goes_on = not self._in_generations and not self._leaders_for(trial)
        return pt.Decision.CONTINUE if goes_on else decision

    def review(
        self, paused: Sequence[pt.Trial], stalled: bool
    ) -> Mapping[int, pt.Decision | pt.Restart]:
        if not self._in_generations:
            found = ((trial, self._leaders_for(trial)) for trial in paused)
            return {
                t.id: self._exploit_and_explore(t, top) if top else pt.Decision.CONTINUE
                for t, top in found
            }
        early = {trial.id: pt.Decision.CONTINUE for trial in paused if trial.step < self.burn_in}
        return early or super().review(paused, stalled)

    def _leaders_for(self, trial: pt.Trial) -> list[pt.Trial]:
        """Returns the top trials that this one could copy, or none if it does not lag."""
        alive = [id for id in self._losses if self._trials[id].status not in FINISHED]
        ranked = sorted(alive, key=self._losses.__getitem__)
        share = min(math.ceil(len(ranked) * self.quantile), len(ranked) // 2)
        if trial.step < self.burn_in or trial.id not in ranked[len(ranked) - share :]:
            return []
        return [self._trials[id] for id in ranked[:share] if self._trials[id].checkpoint]


class PopulationBasedTraining(FIFOScheduler):
    """Replaces trials that lag with copies of the best, whose configs it then perturbs."""

    def __init__(
        self,
        time_attr: str = "time_total_s",
        metric: str | None = None,
        mode: str | None = None,
        perturbation_interval: float = 60,
        burn_in_period: float = 0,
        hyperparam_mutations: dict[str, Any] | None = None,
        quantile_fraction: float = 0.25,
        resample_probability: float = 0.25,
        perturbation_factors: Sequence[float] = (1.2, 0.8),
        custom_explore_fn: Callable[[Config], Config] | None = None,
        log_config: bool = True,
        require_attrs: bool = True,
        synch: bool = False,
    ) -> None:
        time = TimeAttr(time_attr)
        pbt = PBT(
            interval=time.steps(perturbation_interval),
            mutations=_unbounded(hyperparam_mutations or {}),
            quantile=quantile_fraction,
            resample_probability=resample_probability,
            factors=perturbation_factors,
            explore=custom_explore_fn,
        )
        pbt.burn_in = time.steps(burn_in_period)
        self._pbt, self._synch = pbt, synch
        every = round(perturbation_interval) if time_attr == "training_iteration" else 1
        defaults = _as_space(hyperparam_mutations or {})
        super().__init__(time.applied_to(pbt), metric, mode, defaults, every)

    def fit_to(self, workers: int) -> None:
        self._pbt.workers = 0 if self._synch else workers


def _unbounded(entry: Any) -> Any:
    """Replaces each numeric distribution among the mutations with a function that draws from it.

    Ray lets a perturbed number leave its range. Our PBT does so only if it is given a function.
    """
    if isinstance(entry, dict):
        return {key: _unbounded(value) for key, value in entry.items()}
    return entry.sample if isinstance(entry, Domain) and entry.kind != "choice" else entry


def _as_space(entry: Any) -> Any:
    """Turns mutations into entries of a space, from which a trial draws its first values."""
    if isinstance(entry, dict):
        return {key: _as_space(value) for key, value in entry.items()}
    if isinstance(entry, Distribution):
        return entry
    return pt.sample_from(lambda: entry()) if callable(entry) else pt.choice(entry)
