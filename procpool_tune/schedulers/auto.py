"""Early stopping with nothing to set, for `scheduler="auto"`.

ASHA stops most trials at its first step, whatever that step tells. If it is an evaluation before
training, or if quick starters end badly, the best configs are thrown away. This scheduler also
judges trials at rungs, but it learns where to put them, and how far to trust each. learnt_rungs.py
does that part. This file decides what happens to a trial at a rung:

- A trial that cannot continue from a checkpoint is stopped if it lags, but only at a proven rung.
- A trial that can continue is paused, even at a rung that is only plausible, since that can be
  undone. Each such trial earns the rung a share of a *promotion*. When a whole one has been earned,
  the best trial that waits there goes on.
- A few trials pass each rung unjudged, to show whether it predicts.

Like any scheduler, this one stores nothing and reads no clock. For `time_budget`, the core asks it
how long a trial needs, and tells it how long is left.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from fractions import Fraction

from ..model.pareto import Losses
from ..model.status import SUCCEEDED
from ..model.trial import Trial, internal_state, progress_of
from .base import Decision, Scheduler, SweepView
from .evidence import Trust
from .learnt_rungs import END, FACTOR, LearntRungs, power_of_two_after
from .rungs import Standings, breaks_a_constraint, next_report_to_judge

_LEADING_SHARE = 1 / 8
"""A trial lags if it is outside this share of the best trials that reached its rung earlier."""
_PROMOTED_SHARE, _PROMOTED_SHARE_AT_THE_LAST_RUNG = Fraction(1, 3), Fraction(1, 16)
"""The share of paused trials that go on. From the last rung, that takes most of a full run."""
_UNJUDGED_EVERY, _UNJUDGED_EVERY_AT_THE_LAST_RUNG = 8, 32
_RUNS_NEAR_THE_END = 2
"""The end of `time_budget` is near when there is time for fewer full runs than this."""
_MOST_AT_A_PROVEN_RUNG = 4
"""If more trials than this wait at a proven rung, the worst are stopped."""
_MOST_AT_A_PLAUSIBLE_RUNG = 100
"""If more trials than this wait at a plausible rung, the best go on."""
_RECENT_STEPS = 6


class _Curve:
    """What the scheduler keeps of a trial that has not finished."""

    def __init__(self) -> None:
        self.recent: deque[Losses] = deque(maxlen=_RECENT_STEPS)
        self.up_to: dict[float, Sequence[Losses]] = {}
        """What `recent` was at each power of two."""
        self.judged_at: set[float] = set()
        self.lags = False
        """Whether the trial lagged when it reached its latest rung."""
        self.owes_a_promotion = False
        """Whether the trial paused at its latest report, so that its next uses up a promotion."""


class AutoScheduler(Scheduler):
    """Stops or pauses poor trials, at steps that the trials so far show to predict the end."""

    may_pause = True
    """The core clears this if a stop rule can end the sweep, which would strand the leaders."""
    may_pause_many = True
    """The core clears this under `checkpoint_budget`, which cannot free a paused trial's files."""

    def setup(self, sweep: SweepView) -> None:
        self._sweep = sweep
        self._standings = Standings(sweep)
        self._rungs = LearntRungs()
        self._curves: dict[int, _Curve] = defaultdict(_Curve)
        self._arrivals: dict[float, int] = defaultdict(int)
        """How many trials have reached each power of two."""
        self._least_losses: dict[float, Losses] = defaultdict(lambda: (math.inf,))
        """The best losses that any trial has had at each power of two."""
        self._first_arrivals: dict[float, int] = {}
        """The id of the first trial to reach each power of two.

        It passes unjudged. That shows how long a full run is, and whether the trials that later win
        at a rung end better than an arbitrary one.
        """
        self._furthest = 0.0
        """The most progress that any trial has reported."""
        self._promotions: dict[float, Fraction] = defaultdict(Fraction)
        """How many promotions each rung has earned and not yet used."""
        self._is_near_the_end = False
        """Whether `time_budget` was nearly spent when paused trials were last reviewed."""

    def next_decision(self, trial: Trial) -> float:
        return next_report_to_judge(trial, power_of_two_after)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if trial.confirms is not None or not (losses := self._standings.losses(trial, loss)):
            return Decision.CONTINUE
        progress, curve = progress_of(trial), self._curves[trial.id]
        if curve.owes_a_promotion:
            curve.owes_a_promotion, left = False, self._rung_of(curve)
            self._promotions[left] = max(self._promotions[left] - 1, Fraction())
        if progress.evaluations <= 2:
            # The first value may come before any training, so it is no evidence for a later step.
            curve.recent.clear()
        curve.recent.append(losses)
        self._furthest = max(self._furthest, progress.value)
        if progress.evaluations == 1:
            self._rungs.add_first_value(progress.value)
        # Any power of two may turn out to be a rung, so the losses at all of them are kept.
        rung, decision = power_of_two_after(progress.previous), Decision.CONTINUE
        while rung <= progress.value:
            self._add_evidence(trial.id, curve, rung / FACTOR, rung)
            curve.up_to[rung], peers = tuple(curve.recent), self._standings.at(rung, trial)
            lags = peers.lags(trial.id, losses, _LEADING_SHARE)
            peers.enter(trial.id, losses)
            self._arrivals[rung] += 1
            if not breaks_a_constraint(trial):
                self._least_losses[rung] = min(losses, self._least_losses[rung])
            self._first_arrivals.setdefault(rung, trial.id)
            # A report that passes several rungs is judged at the highest.
            if rung == self._rungs.at_or_before(progress.value):
                curve.lags = lags
                decision = self._judge(trial, rung)
            rung *= 2
        return decision

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        curve, (state, _) = self._curves.pop(trial.id, None), internal_state(trial)
        if curve and trial.status in SUCCEEDED and not state.cut_short:
            for rung in curve.up_to:
                self._add_evidence(trial.id, curve, rung, END)
            self._rungs.add_full_run(trial)
        elif self._rungs.last == END:
            # Another trial must take this one's place, or none might ever train to its end.
            self._first_arrivals = {r: n for r, n in self._first_arrivals.items() if n != trial.id}
        return Decision.CONTINUE

    def promote(self, paused: Sequence[Trial], seconds_left: float) -> Mapping[int, Decision]:
        """Continue the paused trials that are due to go on, and stop those that never will be."""
        decisions: dict[int, Decision] = {}
        misjudged: list[Trial] = []
        for trial in paused:
            # After a rerun, the past is replayed without its pauses, and so this may not be set.
            self._curves[trial.id].owes_a_promotion = True
        full_run = self._rungs.seconds_of_a_full_run
        self._is_near_the_end = seconds_left < _RUNS_NEAR_THE_END * full_run
        if seconds_left < self.seconds_to_reserve(paused):
            # The time that is left belongs to the finalists.
            return {}
        # A trial that was promoted has not used up its promotion until it reports again.
        promoted = Counter(self._rung_of(c) for c in self._curves.values() if c.owes_a_promotion)
        for rung, waiting in self._by_rung(paused).items():
            promoted[rung] -= len(waiting)
            if (trust := self._rungs.trust(rung)) is Trust.NONE:
                misjudged += waiting
                continue
            due = max(int(self._promotions[rung]) - promoted[rung], 0)
            if trust is Trust.PROVEN:
                decisions |= {t.id: Decision.STOP for t in waiting[due + _MOST_AT_A_PROVEN_RUNG :]}
            else:
                due = max(due, len(waiting) - _MOST_AT_A_PLAUSIBLE_RUNG)
            going = self._able_to_finish(waiting[:due], seconds_left)
            decisions |= dict.fromkeys(going, Decision.CONTINUE)
        # Their losses tell nothing, so the oldest goes first. They go one at a time, in place of
        # new trials, since the trust in their rung may return.
        if not any(n and self._rungs.trust(rung) is Trust.NONE for rung, n in promoted.items()):
            oldest = sorted(self._able_to_finish(misjudged, seconds_left))[:1]
            decisions |= dict.fromkeys(oldest, Decision.CONTINUE)
        return decisions

    def finalists(
        self, paused: Sequence[Trial], free_slots: int, seconds_left: float
    ) -> Mapping[int, Decision]:
        """Fill slots that no new trial is to fill, with the most promising paused trials.

        Any that leads its rung goes first, and then those that got furthest. Those that lagged at a
        proven rung before the last one are stopped instead.
        """
        candidates: list[Trial] = []
        losers: list[Trial] = []
        for rung, waiting in self._by_rung(paused).items():
            may_stop = rung < self._rungs.last and self._rungs.trust(rung) is Trust.PROVEN
            for trial in waiting:
                (losers if may_stop and self._curves[trial.id].lags else candidates).append(trial)
        candidates.sort(key=self._leads_its_rung, reverse=True)
        going = self._able_to_finish(candidates, seconds_left)[:free_slots]
        return dict.fromkeys(going, Decision.CONTINUE) | {t.id: Decision.STOP for t in losers}

    def seconds_to_reserve(self, paused: Sequence[Trial]) -> float:
        """Return how long before the end of `time_budget` the last new trial should start."""
        last = self._rungs.last
        # This runs at every step of the sweep, so it avoids sorting the trials at earlier rungs.
        far_enough = [trial for trial in paused if last in self._curves[trial.id].up_to]
        leaders = self._by_rung(far_enough).get(last, [])[:1]
        # A new trial could hold the worker for as long as the leader took to reach that rung,
        # with all the set-up that it repeated after each pause.
        needs = (trial.duration + self._rungs.seconds_to_finish(trial) for trial in leaders)
        return max([self._rungs.seconds_of_a_full_run, *needs])

    def may_be_at_its_last_step(self, trial: Trial) -> bool:
        """Return whether no trial has yet been seen to train for longer than this one has."""
        return trial.progress >= self._furthest

    def _judge(self, trial: Trial, rung: float) -> Decision:
        curve = self._curves[trial.id]
        if rung in curve.judged_at:
            # The trial is repeating a step, and has already been allowed to go on from it.
            return Decision.CONTINUE
        trust, can_pause = self._rungs.trust(rung), self._can_pause(trial)
        needed = Trust.PLAUSIBLE if can_pause and self.may_pause_many else Trust.PROVEN
        if trust < needed or self._passes_unjudged(trial, rung):
            return Decision.CONTINUE
        curve.judged_at.add(rung)
        if not can_pause:
            return Decision.STOP if curve.lags else Decision.CONTINUE
        if self._is_near_the_end and self._leads_its_rung(trial):
            # After a pause, it might never get a worker in time.
            return Decision.CONTINUE
        is_last = rung == self._rungs.last
        self._promotions[rung] += _PROMOTED_SHARE_AT_THE_LAST_RUNG if is_last else _PROMOTED_SHARE
        curve.owes_a_promotion = True
        return Decision.PAUSE

    def _passes_unjudged(self, trial: Trial, rung: float) -> bool:
        """Return whether the latest trial to reach a rung is to go on, whatever its loss."""
        if trial.id == self._first_arrivals[rung]:
            return True
        if self._is_near_the_end:
            # This trial could hold the worker that the leader needs to finish.
            return False
        every = _UNJUDGED_EVERY_AT_THE_LAST_RUNG if rung == self._rungs.last else _UNJUDGED_EVERY
        return self._arrivals[rung] % every == 0 and not self._rungs.is_conclusive(rung)

    def _add_evidence(self, trial_id: int, curve: _Curve, rung: float, later: float) -> None:
        if earlier := curve.up_to.get(rung):
            was_judged = rung in curve.judged_at
            self._rungs.add_evidence(rung, later, trial_id, earlier, curve.recent[-1], was_judged)

    def _rung_of(self, curve: _Curve) -> float:
        """Return the last rung that a trial has reached. The rungs may have moved since then."""
        return self._rungs.at_or_before(max(curve.up_to, default=0))

    def _leads_its_rung(self, trial: Trial) -> bool:
        """Return whether no trial has had a lower loss at the furthest rung this one reached."""
        curve = self._curves[trial.id]
        rung = self._rung_of(curve)
        return rung in curve.up_to and curve.up_to[rung][-1] <= self._least_losses[rung]

    def _by_rung(self, paused: Sequence[Trial]) -> dict[float, list[Trial]]:
        """Group paused trials by where they wait: the highest rung first, and the best first."""
        groups = defaultdict(list)
        for trial in paused:
            curve = self._curves[trial.id]
            rung = self._rung_of(curve)
            groups[rung].append((curve.up_to.get(rung, ())[-1:], trial.id, trial))
        return {r: [t for *_, t in sorted(groups[r])] for r in sorted(groups, reverse=True)}

    def _able_to_finish(self, trials: Sequence[Trial], seconds: float) -> list[int]:
        return [trial.id for trial in trials if self._rungs.seconds_to_finish(trial) <= seconds]

    def _can_pause(self, trial: Trial) -> bool:
        state, _ = internal_state(trial)
        # A pause waits for a checkpoint. If that came later, the trial might have trained in full.
        is_saved = state.resume_from is not None and state.resume_from.step == state.step
        # Waiting trials need one order, and a trial that cannot win has no place among them.
        return (
            self.may_pause
            and state.is_resumable
            and is_saved
            and len(self._sweep.modes) == 1
            and not breaks_a_constraint(trial)
        )
