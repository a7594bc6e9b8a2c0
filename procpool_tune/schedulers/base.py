"""The interface that every scheduler and stop rule implements.

A scheduler only returns decisions, and the core carries them out. Its state must follow from the
reports that it has seen, because a resumed sweep rebuilds that state by replaying the journal.
"""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from ..model.trial import Trial
from ..public import public
from ..space.space import Space


@public
class Decision(Enum):
    """A scheduler's answer, which says what should happen to a trial."""

    CONTINUE = 0
    PAUSE = 1
    """Free the trial's worker at its next checkpoint, until `review` decides."""
    STOP = 2
    """Cut the trial short for being poor. It counts for `best` only if there is no other."""
    FINISH = 3
    """End the trial because it has trained enough. It competes with completed trials."""
    END_SWEEP = 4
    """Finish the trial, interrupt the others, and return from `run`."""


@public
class Restart(NamedTuple):
    """Continue a paused trial from another's latest checkpoint and config, with some changes."""

    parent: int
    """The id of the trial whose checkpoint and config are copied."""
    changes: Mapping[Any, Any]
    """The entries of the config to change, nested as the config is."""


class SweepView(NamedTuple):
    """The facts about a sweep that a scheduler is given in `setup`."""

    trials: Sequence[Trial]
    """The trials made so far. The sequence stays up to date."""
    total: float
    """How many trials there will be. It is infinite if only `time_budget` ends the sweep."""
    space: Space
    modes: Mapping[str, str]
    """Each named objective's mode. With no `metric`, its one key is ""."""
    seed: int


@public
class Scheduler:
    """Decides when trials stop, pause and restart. Every method has a default.

    Methods are called on the supervisor's thread and must be quick. If one raises, the sweep stops
    with `SweepError`. A `loss` is the objective, signed so that lower is better: None where the
    report lacks it, and infinity where it is not finite. Under `MeanOfLast` it is that mean.

    Compare trials at equal `trial.progress`. Their `trial.step` counts every report, of any metric.

    A scheduler stores nothing. A resumed sweep calls `setup`, and replays each `on_report` and
    `on_end`, ignoring the answers. After a retry, a trial's steps may come again.
    """

    needs_metric = True
    """Whether the sweep should stop with an error when there is no one metric to give it."""

    def setup(self, sweep: SweepView) -> None:
        """Forget any earlier sweep. Raise ValueError if the new one cannot be handled."""

    def next_decision(self, trial: Trial) -> float:
        """Return the next `trial.step` at which the trial must wait for a decision."""
        return trial.step + 1

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        """Called for every report. A decision takes effect when the trial next waits."""
        return Decision.CONTINUE

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        """Called when a trial has finished for good. Only END_SWEEP has an effect."""
        return Decision.CONTINUE

    def review(self, paused: Sequence[Trial], stalled: bool) -> Mapping[int, Decision | Restart]:
        """Decide, by id, on any of the paused trials. Called after each pause and each end.

        `stalled` means that nothing else is left to run. If it then decides on none, all continue.
        """
        return {}


def require_one_objective(scheduler: Scheduler, sweep: SweepView) -> None:
    if len(sweep.modes) > 1:
        raise ValueError(
            f"{type(scheduler).__name__} compares trials by one objective, and metric names "
            f"{len(sweep.modes)}; drop one or the other"
        )
