"""Learns from the trials where `scheduler="auto"` should have its rungs, and how far to trust each.

The trials that train to their end give the length of a full run. The last rung is the highest power
of two within a third of that, and each rung before it is a quarter of the next. Until a trial has
finished, the rungs are at 1, 4, 16 and so on, and none can be more than plausible.

The last rung must predict the end, and any other must predict the next rung. evidence.py measures
each of these links. A rung is trusted as far as the weakest link between it and the end.
"""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Sequence

from ..model.pareto import Losses
from ..model.trial import Trial
from .evidence import Evidence, Trust

FACTOR = 4
END = math.inf
_LAST_RUNG_SHARE = 1 / 3
_RUNS_REMEMBERED = 25


class LearntRungs:
    """The rungs of one sweep, with the evidence for each, and the length of a full run."""

    def __init__(self) -> None:
        self.last = END
        """The last rung. It is infinite until a trial has finished, and 0 if runs are too short."""
        self.seconds_of_a_full_run = 0.0
        self._length = 0.0
        self._full_runs: deque[tuple[float, float]] = deque(maxlen=_RUNS_REMEMBERED)
        """The progress and the seconds of the latest trials that trained to their end."""
        self._first_progress = math.inf
        """The least progress at which any trial has given its first value."""
        self._evidence: dict[tuple[float, float], Evidence] = defaultdict(Evidence)
        """The evidence for each rung, by that rung and the later point that it must predict."""

    def add_first_value(self, progress: float) -> None:
        self._first_progress = min(self._first_progress, progress)

    def add_full_run(self, trial: Trial) -> None:
        # Runs that end before the last rung are seldom stopped, and would soon be the median.
        if self._full_runs and trial.progress <= self.last:
            return
        self._full_runs.append((trial.progress, trial.duration))
        lengths, seconds = zip(*self._full_runs, strict=True)
        self._length = statistics.median_high(lengths)
        self.seconds_of_a_full_run = statistics.median_high(seconds)
        self.last = _power_of_two_up_to(self._length * _LAST_RUNG_SHARE)

    def add_evidence(
        self,
        rung: float,
        later: float,
        trial_id: int,
        recent: Sequence[Losses],
        later_losses: Losses,
        was_judged: bool,
    ) -> None:
        """Add a trial's last few losses up to a rung, and its losses at a later point."""
        if not (was_judged and self._trust_in_link(rung, later) is Trust.PROVEN):
            self._evidence[rung, later].add(trial_id, recent, later_losses)

    def at_or_before(self, progress: float) -> float:
        """Return the highest rung within `progress`, as if the rungs went on past the last."""
        rung = _power_of_two_up_to(progress)
        anchor = self.last if 0 < self.last < END else 1
        return rung if rung and math.log2(anchor / rung) % 2 == 0 else rung // 2

    def trust(self, rung: float) -> Trust:
        if not 1 <= rung <= self.last:
            return Trust.NONE
        later = self._point_after(rung)
        if later == END:
            beyond = Trust.PROVEN
        else:
            beyond = Trust.PLAUSIBLE if self.last == END else self.trust(later)
        return min(self._trust_in_link(rung, later), beyond)

    def is_conclusive(self, rung: float) -> bool:
        """Return whether a rung predicts so clearly that more evidence is not worth its cost."""
        return self._evidence[rung, self._point_after(rung)].is_conclusive

    def seconds_to_finish(self, trial: Trial) -> float:
        """Return how long a paused trial should need to reach its end, or 0 if none knows yet."""
        # A trial's own pace includes its start-up, and so can make the rest look far too long.
        at_its_pace = trial.duration * max(self._length / max(trial.progress, 1) - 1, 0)
        return min(at_its_pace, max((seconds for _, seconds in self._full_runs), default=0))

    def _point_after(self, rung: float) -> float:
        return END if rung == self.last else rung * FACTOR

    def _trust_in_link(self, rung: float, later: float) -> Trust:
        return self._evidence[rung, later].trust(is_first_value=rung <= self._first_progress)


def power_of_two_after(progress: float) -> float:
    return float(2 ** math.floor(progress).bit_length()) if progress >= 1 else 1.0


def _power_of_two_up_to(progress: float) -> float:
    """Return the highest whole power of two that is at most `progress`, or 0 if there is none."""
    return power_of_two_after(progress) // 2
