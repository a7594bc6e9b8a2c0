"""Hyperband (Li et al., 2018): successive halving in brackets, which pauses trials at each rung."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from ..model import options
from ..model.status import FINISHED
from ..model.trial import Trial
from ..public import public
from .base import Decision, Scheduler, SweepView, require_one_objective
from .rungs import RungTracker, breaks_a_constraint, checked_factor, checked_grace, rung_after


class _Bracket(NamedTuple):
    ids: range
    first_rung: float


@public
class HyperBand(Scheduler):
    """Waits for a whole bracket at each rung, and continues its best `1 / reduction_factor`.

    The first bracket has many trials and starts at about `grace_period` reports. Each later one has
    fewer, and starts a rung later. A trial that reaches `max_t` is finished. It needs checkpoints.
    """

    def __init__(
        self, *, max_t: int = 81, grace_period: int = 1, reduction_factor: float = 3
    ) -> None:
        self.max_t = options.whole("max_t", max_t, 1)
        self.grace_period = checked_grace(grace_period, self.max_t)
        self.reduction_factor = checked_factor(reduction_factor)

    def setup(self, sweep: SweepView) -> None:
        require_one_objective(self, sweep)
        self._sweep = sweep
        self._progress = RungTracker()
        self._losses: dict[tuple[range, int], dict[int, tuple[bool, float]]] = defaultdict(dict)
        self._rung_of: dict[int, int] = {}
        factor = self.reduction_factor
        most = math.floor(math.log(self.max_t / self.grace_period, factor) + 1e-9)
        self._round: list[_Bracket] = []
        for halvings in range(most, -1, -1):
            start = self._round[-1].ids.stop if self._round else 0
            size = math.ceil((most + 1) * factor**halvings / (halvings + 1))
            self._round.append(_Bracket(range(start, start + size), self.max_t / factor**halvings))

    def next_decision(self, trial: Trial) -> float:
        return min(self._rung_after(trial, self._progress.last(trial)), self.max_t)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if trial.step >= self.max_t:
            return Decision.FINISH
        if loss is None or trial.confirms is not None:
            return Decision.CONTINUE
        if (rung := self._rung_after(trial, self._progress.advance(trial))) > trial.step:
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
            if (stalled and not decisions) or self._all_arrived(ids, losses):
                places = max(1, math.floor(len(losses) / self.reduction_factor))
                kept = set(sorted(losses, key=lambda n: (losses[n], n))[:places])
                decisions |= {n: Decision.CONTINUE if n in kept else Decision.STOP for n in waiters}
        return decisions

    def _all_arrived(self, ids: range, losses: Container[int]) -> bool:
        trials = self._sweep.trials
        return len(trials) >= min(ids.stop, self._sweep.total) and all(
            trial.id in losses or trial.status in FINISHED for trial in trials[ids.start : ids.stop]
        )

    def _bracket(self, trial: Trial) -> _Bracket:
        place = trial.id % self._round[-1].ids.stop
        ids, first_rung = next(bracket for bracket in self._round if place in bracket.ids)
        offset = trial.id - place
        return _Bracket(range(offset + ids.start, offset + ids.stop), first_rung)

    def _rung_after(self, trial: Trial, step: int) -> int:
        return rung_after(step, self._bracket(trial).first_rung, self.reduction_factor)
