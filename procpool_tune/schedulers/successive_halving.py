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
    """Stops a trial that is outside the best `1 / reduction_factor` of those before it at a rung.

    Rungs are where `trial.progress` is `grace_period` times a power of `reduction_factor`. Trials
    are dealt in turn to `brackets` brackets, each of which starts one rung later than the last,
    which gives slow starters a chance. A trial that reaches `max_t` is finished. Several objectives
    are compared by non-dominated rank.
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
    """Waits for a whole bracket at each rung, and continues its best `1 / reduction_factor`.

    The first bracket has many trials, and starts where `trial.progress` is about `grace_period`.
    Each later one has fewer, and starts a rung later. A trial that reaches `max_t` is finished. It
    needs checkpoints.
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
