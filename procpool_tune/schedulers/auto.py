"""Early stopping with nothing to set, for `scheduler="auto"`.

ASHA stops most trials at its first step, whatever that step tells. If it is an evaluation before
training, or if quick starters end badly, the best configs are thrown away. This scheduler also
judges trials at rungs, but it learns where to put them, and each must prove itself first:

- The first trials run to their end, which gives the length of a full run. The last rung is at most
  a third of that, and each rung before it is a quarter of the next.
- A rung is in use while the order of trials there predicts their order at the next rung, and that
  one is in use too. The last rung must predict the end. evidence.py measures this. Until the
  evidence is conclusive, a few trials pass each rung unjudged, to add to it.
- Most of a sweep's time goes on training trials from the last rung to the end, and most of those
  are later beaten. So a trial that can continue from a checkpoint pauses at the last rung, on a
  *shortlist*. The best of those continues now and then, and the rest when the search is over.

Like any scheduler, this one stores nothing and reads no clock. For `time_budget`, the core asks it
how long a trial needs, and then decides what can still be started.
"""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from ..model.pareto import Losses
from ..model.status import SUCCEEDED
from ..model.trial import Trial, internal_state, progress_of
from .base import Decision, Scheduler, SweepView
from .evidence import Evidence
from .rungs import Standings, breaks_a_constraint, next_report_to_judge

_FACTOR = 4
_LAST_RUNG_SHARE = 1 / 3
_PASSING_SHARE = 1 / 8
"""The share of the trials at a rung that go on from it."""
_SHORTLIST_SHARE, _SHORTLIST_LENGTH = 1 / 4, 4
_UNJUDGED_EVERY, _UNJUDGED_EVERY_AT_THE_LAST_RUNG = 8, 16
_RECENT_STEPS = 6
_RUNS_REMEMBERED = 25
_SPARE_TIME = 1.25
"""The best paused trial is left this many times the seconds that it should need."""
_END = math.inf


class _Curve:
    """What the scheduler keeps of a trial that has not finished."""

    def __init__(self) -> None:
        self.recent: deque[Losses] = deque(maxlen=_RECENT_STEPS)
        self.unjudged: dict[float, Sequence[Losses]] = {}
        """What `recent` was at each power of two that the trial passed unjudged."""
        self.at: dict[float, Losses] = {}
        """The trial's losses at each power of two."""


class AutoScheduler(Scheduler):
    """Stops or pauses poor trials, at steps that the trials so far show to predict the end."""

    may_pause = True
    """The core clears this if a stop rule can end the sweep, which would strand the leaders."""

    def setup(self, sweep: SweepView) -> None:
        self._sweep = sweep
        self._standings = Standings(sweep)
        self._curves: dict[int, _Curve] = defaultdict(_Curve)
        self._evidence: dict[tuple[float, float], Evidence] = defaultdict(Evidence)
        """The evidence for each rung, by that rung and the later point that it must predict."""
        self._arrivals: dict[float, int] = defaultdict(int)
        """How many trials have reached each rung while it was in use."""
        self._first_progress = math.inf
        """The least progress at which any trial has given its first value."""
        self._full_runs: deque[tuple[float, float]] = deque(maxlen=_RUNS_REMEMBERED)
        """The progress and the seconds of the latest trials that trained to their end."""
        self._length = self._seconds = self._last_rung = 0.0
        self._finished_from_the_shortlist = 0

    def next_decision(self, trial: Trial) -> float:
        return next_report_to_judge(trial, _power_of_two_after)

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if trial.confirms is not None or not (losses := self._standings.losses(trial, loss)):
            return Decision.CONTINUE
        progress, curve = progress_of(trial), self._curves[trial.id]
        if progress.evaluations <= 2:
            # The first value may come before any training, so it is no evidence for a later step.
            curve.recent.clear()
        curve.recent.append(losses)
        if progress.evaluations == 1:
            self._first_progress = min(self._first_progress, progress.value)
        # Any power of two may turn out to be a rung, so the losses at all of them are kept.
        rung, decision = _power_of_two_after(progress.previous), Decision.CONTINUE
        while rung <= progress.value:
            if earlier := curve.unjudged.get(rung / _FACTOR):
                self._evidence[rung / _FACTOR, rung].add(trial.id, earlier, losses)
            curve.at[rung], peers = losses, self._standings.at(rung, trial)
            can_pause = rung == self._last_rung and self._can_pause(trial)
            lags = peers.lags(trial.id, losses, _SHORTLIST_SHARE if can_pause else _PASSING_SHARE)
            peers.enter(trial.id, losses)
            if self._takes_to_judge(rung):
                passed = Decision.PAUSE if can_pause else Decision.CONTINUE
                decision = Decision.STOP if lags else passed
            else:
                curve.unjudged[rung] = tuple(curve.recent)
            rung *= 2
        return decision

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        curve, (state, _) = self._curves.pop(trial.id, None), internal_state(trial)
        self._finished_from_the_shortlist += state.was_paused
        if curve and trial.status in SUCCEEDED and not state.cut_short:
            for rung, earlier in curve.unjudged.items():
                self._evidence[rung, _END].add(trial.id, earlier, curve.recent[-1])
            # Runs that end before the last rung are seldom stopped, and would soon be the median.
            if trial.progress > self._last_rung:
                self._add_full_run(trial)
        return Decision.CONTINUE

    def review(self, paused: Sequence[Trial], stalled: bool) -> Mapping[int, Decision]:
        shortlist = self._best_first(paused)
        unfinished = (internal_state(self._sweep.trials[id])[0] for id in self._curves)
        continued = self._finished_from_the_shortlist + sum(s.was_paused for s in unfinished)
        due = max(int(self._arrivals[self._last_rung] * _PASSING_SHARE) - continued, 0)
        return {trial.id: Decision.CONTINUE for trial in shortlist[:due]} | {
            trial.id: Decision.STOP for trial in shortlist[due + _SHORTLIST_LENGTH :]
        }

    def seconds_to_reserve(self, paused: Sequence[Trial]) -> float:
        """Return how long before the end of `time_budget` the last new trial should start."""
        leader = self._best_first(paused)[:1]
        return max([self._seconds, *(_SPARE_TIME * self._seconds_to_finish(t) for t in leader)])

    def finalists(self, paused: Sequence[Trial], seconds_left: float) -> list[int]:
        """Return the ids of the paused trials that can finish in that time, the best first."""
        shortlist = self._best_first(paused)
        return [trial.id for trial in shortlist if self._seconds_to_finish(trial) <= seconds_left]

    def _add_full_run(self, trial: Trial) -> None:
        self._full_runs.append((trial.progress, trial.duration))
        lengths, seconds = zip(*self._full_runs, strict=True)
        self._length, self._seconds = (
            statistics.median_high(lengths),
            statistics.median_high(seconds),
        )
        highest = self._length * _LAST_RUNG_SHARE
        self._last_rung = _power_of_two_after(highest) / 2 if highest >= 1 else 0

    def _seconds_to_finish(self, trial: Trial) -> float:
        # A trial's own pace includes its start-up, and so can make the rest look far too long.
        at_its_pace = trial.duration * max(self._length / max(trial.progress, 1) - 1, 0)
        return min(at_its_pace, max((seconds for _, seconds in self._full_runs), default=0))

    def _best_first(self, paused: Sequence[Trial]) -> list[Trial]:
        """Sort paused trials by their losses at the highest power of two that all have passed."""
        at = {trial.id: self._curves[trial.id].at for trial in paused}
        rung = min((max(losses, default=0) for losses in at.values()), default=0)
        return sorted(paused, key=lambda trial: at[trial.id].get(rung, ()))

    def _can_pause(self, trial: Trial) -> bool:
        state, _ = internal_state(trial)
        # A pause waits for a checkpoint. If that came later, the trial might have trained in full.
        is_saved = state.resume_from is not None and state.resume_from.step == state.step
        # A shortlist needs one order, and is no place for a trial that cannot win.
        return (
            self.may_pause
            and state.is_resumable
            and is_saved
            and len(self._sweep.modes) == 1
            and not breaks_a_constraint(trial)
        )

    def _takes_to_judge(self, rung: float) -> bool:
        """Count a trial's arrival at a power of two, and return whether it is judged there."""
        later, candidate = _END, self._last_rung
        while candidate >= rung:
            evidence = self._evidence[candidate, later]
            if not evidence.predicts(is_first_value=candidate <= self._first_progress):
                break
            if candidate == rung:
                self._arrivals[rung] += 1
                every = _UNJUDGED_EVERY_AT_THE_LAST_RUNG if later == _END else _UNJUDGED_EVERY
                return evidence.is_conclusive or self._arrivals[rung] % every != 0
            later, candidate = candidate, candidate / _FACTOR
        return False


def _power_of_two_after(progress: float) -> float:
    return float(2 ** math.floor(progress).bit_length()) if progress >= 1 else 1.0
