"""Successive halving, in its asynchronous form (ASHA) and its synchronous one (Hyperband).

Successive halving judges trials at rungs, which are steps that grow by `reduction_factor`, and lets
only the best `1 / reduction_factor` go on from each. Most of the budget then goes to the few trials
that look best. A bracket is a set of trials with the same first rung; brackets that start later
hedge against losses that mislead early on.

ASHA (Li et al., 2020) judges a trial as soon as it reaches a rung, against the trials that came
before it. It never pauses a trial, so it keeps every worker busy and needs no checkpoints. That
makes it the usual choice, though the first trials meet few peers and pass easily.

Hyperband (Li et al., 2018) pauses the trials at a rung until their whole bracket has arrived, and
then promotes exactly the best. It needs checkpoints to free their workers meanwhile.
"""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..model import checks
from ..model.status import FINISHED
from ..model.trial import Trial
from ..public import public
from .base import Decision, Scheduler, SweepView, require_one_objective
from .rungs import Standings, breaks_a_constraint, next_report_to_judge, rung_reached


@public
class ASHA(Scheduler):
    """A scheduler that lets only the best trials go on, at each of a few steps.

    A step at which trials are judged is called a rung. With the defaults, the rungs are at steps 1,
    4, 16 and so on. A trial passes a rung if it is in the best quarter, compared with the trials
    that got there before it. Otherwise it is stopped. Steps are measured in `Trial.progress`.

    ASHA stands for asynchronous successive halving. It never pauses a trial, so it needs no
    checkpoints. `scheduler="asha"` uses its defaults. With several objectives, trials are ranked by
    Pareto dominance.

    Args:
        max_t: The step at which a trial has trained enough, and is ended. Such a trial competes
            with completed ones. By default there is no limit.
        grace_period: The first rung. Raise it if good trials may start slowly.
        reduction_factor: How strict each rung is. With 4, one trial in four passes, and each rung
            is four times as far as the one before.
        brackets: How many groups the trials are dealt into. Each group's first rung is one rung
            later than the previous group's, which gives slow starters a chance.

    Raises:
        ValueError: A count is below 1, `reduction_factor` is below 1.01, or `grace_period` is above
            `max_t`.

    Examples:
        ```python
        def train(config):
            for epoch in range(1, 10):
                pt.report(loss=config["x"] + 1 / epoch)

        scheduler = pt.ASHA(grace_period=2, reduction_factor=3)
        pt.run(train, {"x": pt.uniform(0, 1)}, metric="loss", num_samples=8, scheduler=scheduler)
        ```
    """

    def __init__(
        self,
        *,
        max_t: int | None = None,
        grace_period: int = 1,
        reduction_factor: float = 4,
        brackets: int = 1,
    ) -> None:
        self.max_t = math.inf if max_t is None else checks.whole("max_t", max_t, 1)
        self.grace_period = _checked_grace(grace_period, self.max_t)
        self.reduction_factor = _checked_factor(reduction_factor)
        self.brackets = checks.whole("brackets", brackets, 1)

    def setup(self, sweep: SweepView) -> None:
        self._standings = Standings(sweep)

    def next_decision(self, trial: Trial) -> float:
        return next_report_to_judge(trial, partial(self._rung_after, trial), self.max_t)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if trial.progress >= self.max_t:
            return Decision.FINISH
        losses = self._standings.losses(trial, loss)
        if not losses or (rung := rung_reached(trial, partial(self._rung_after, trial))) is None:
            return Decision.CONTINUE
        peers = self._standings.at((trial.id % self.brackets, rung), trial)
        lags = peers.lags(trial.id, losses, 1 / self.reduction_factor)
        peers.enter(trial.id, losses)
        return Decision.STOP if lags else Decision.CONTINUE

    def _rung_after(self, trial: Trial, progress: float) -> int:
        first = self.grace_period * self.reduction_factor ** (trial.id % self.brackets)
        return _next_rung(progress, first, self.reduction_factor)


class _Bracket(NamedTuple):
    """The ids of the trials in one of Hyperband's brackets, and the step of their first rung."""

    ids: range
    first_rung: float


@public
class HyperBand(Scheduler):
    """A scheduler that pauses a group of trials at the same step, and continues only the best.

    A group is called a bracket, and a step at which it is judged is called a rung. The first
    bracket has many trials, and an early first rung. Each later bracket has fewer trials, and
    starts one rung later. Steps are measured in `Trial.progress`.

    Your function must save checkpoints, and continue from them. The sweep must have a single
    objective.

    Args:
        max_t: The step at which a trial has trained enough, and is ended. Such a trial competes
            with completed ones.
        grace_period: The earliest step at which a trial may be judged.
        reduction_factor: How strict each rung is. With 3, one trial in three continues, and each
            rung is three times as far as the one before.

    Raises:
        ValueError: A count is below 1, `reduction_factor` is below 1.01, or `grace_period` is above
            `max_t`.

    Examples:
        ```python
        def train(config):
            saved = pt.get_checkpoint()
            done = int((saved / "epoch.txt").read_text()) if saved else 0
            for epoch in range(done + 1, 10):
                folder = pt.new_checkpoint()
                (folder / "epoch.txt").write_text(str(epoch))
                pt.report(loss=config["x"] + 1 / epoch, checkpoint=folder)

        scheduler = pt.HyperBand(max_t=9)
        pt.run(train, {"x": pt.uniform(0, 1)}, metric="loss", num_samples=9, scheduler=scheduler)
        ```
    """

    def __init__(
        self, *, max_t: int = 81, grace_period: int = 1, reduction_factor: float = 3
    ) -> None:
        self.max_t = checks.whole("max_t", max_t, 1)
        self.grace_period = _checked_grace(grace_period, self.max_t)
        self.reduction_factor = _checked_factor(reduction_factor)

    def setup(self, sweep: SweepView) -> None:
        require_one_objective(self, sweep)
        self._sweep = sweep
        self._losses: dict[tuple[range, float], dict[int, tuple[bool, float]]] = defaultdict(dict)
        """For each bracket and rung, the key by which each trial that has arrived is ranked."""
        self._rung_of: dict[int, float] = {}
        """The rung at which each trial last paused."""
        factor = self.reduction_factor
        most = math.floor(math.log(self.max_t / self.grace_period, factor) + 1e-9)
        self._round: list[_Bracket] = []
        """One cycle of brackets. Later trials repeat the cycle."""
        for halvings in range(most, -1, -1):
            start = self._round[-1].ids.stop if self._round else 0
            size = math.ceil((most + 1) * factor**halvings / (halvings + 1))
            self._round.append(_Bracket(range(start, start + size), self.max_t / factor**halvings))

    def next_decision(self, trial: Trial) -> float:
        return next_report_to_judge(trial, partial(self._rung_after, trial), self.max_t)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if trial.progress >= self.max_t:
            return Decision.FINISH
        if loss is None or trial.confirms is not None:
            return Decision.CONTINUE
        if (rung := rung_reached(trial, partial(self._rung_after, trial))) is None:
            return Decision.CONTINUE
        self._losses[self._bracket(trial).ids, rung][trial.id] = (
            loss == math.inf or breaks_a_constraint(trial),
            loss,
        )
        self._rung_of[trial.id] = rung
        return Decision.STOP if loss == math.inf else Decision.PAUSE

    def review(self, paused: Sequence[Trial], stalled: bool) -> Mapping[int, Decision]:
        waiting = defaultdict(list)
        for trial in paused:
            if trial.id in self._rung_of:
                waiting[self._bracket(trial).ids, self._rung_of[trial.id]].append(trial.id)
        decisions: dict[int, Decision] = {}
        for (ids, rung), waiters in sorted(waiting.items(), key=lambda item: item[0][1]):
            losses = self._losses[ids, rung]
            # If nothing else can run, the lowest rung is decided without its missing trials.
            if (stalled and not decisions) or self._all_arrived(ids, losses):
                promoted = max(1, math.floor(len(losses) / self.reduction_factor))
                kept = set(sorted(losses, key=lambda n: (losses[n], n))[:promoted])
                decisions |= {n: Decision.CONTINUE if n in kept else Decision.STOP for n in waiters}
        return decisions

    def _all_arrived(self, ids: range, losses: Container[int]) -> bool:
        """Return whether every trial of a bracket has reached the rung, or has ended before it."""
        trials = self._sweep.trials
        return len(trials) >= min(ids.stop, self._sweep.total) and all(
            trial.id in losses or trial.status in FINISHED for trial in trials[ids.start : ids.stop]
        )

    def _bracket(self, trial: Trial) -> _Bracket:
        position = trial.id % self._round[-1].ids.stop
        ids, first_rung = next(bracket for bracket in self._round if position in bracket.ids)
        offset = trial.id - position
        return _Bracket(range(offset + ids.start, offset + ids.stop), first_rung)

    def _rung_after(self, trial: Trial, progress: float) -> int:
        return _next_rung(progress, self._bracket(trial).first_rung, self.reduction_factor)


def _next_rung(progress: float, first: float, factor: float) -> int:
    """Return the first of `first`, `first * factor` and so on, rounded up, past `progress`."""
    # The margin keeps 81 / 27 * 3 from being rounded up to 10.
    while math.ceil(first - 1e-9) <= progress:
        first *= factor
    return math.ceil(first - 1e-9)


def _checked_factor(factor: float) -> float:
    if not 1.01 <= checks.number("reduction_factor", factor) < math.inf:
        raise ValueError(f"reduction_factor must be above 1 (at least 1.01), not {factor}")
    return factor


def _checked_grace(grace_period: int, max_t: float) -> int:
    if checks.whole("grace_period", grace_period, 1) > max_t:
        raise ValueError(f"grace_period ({grace_period}) must not exceed max_t ({max_t})")
    return int(grace_period)
