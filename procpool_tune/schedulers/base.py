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
    """A scheduler's answer, which says what should happen to a trial.

    Attributes:
        CONTINUE: Let the trial go on.
        PAUSE: Pause the trial at its next checkpoint, and free its worker. The trial waits until
            `Scheduler.review` decides on it.
        STOP: Stop the trial because it is poor. It can be the best only if there is no other.
        FINISH: End the trial because it has trained enough. It competes with completed trials.
        END_SWEEP: Finish this trial, interrupt the others, and return from `run`.

    Examples:
        ```python
        class TenSteps(pt.Scheduler):
            def on_report(self, trial, loss):
                return pt.Decision.FINISH if trial.progress >= 10 else pt.Decision.CONTINUE
        ```
    """

    CONTINUE = 0
    PAUSE = 1
    STOP = 2
    FINISH = 3
    END_SWEEP = 4


@public
class Restart(NamedTuple):
    """An answer from `Scheduler.review`: continue a paused trial from another trial's state.

    The paused trial takes over the other's latest checkpoint and its config, with some changes.

    Attributes:
        parent: The id of the trial whose checkpoint and config are copied.
        changes: The entries of the config to change, nested as the config is.

    Examples:
        ```python
        # As the result of review, this restarts trial 5 from trial 2, with another learning rate.
        decisions = {5: pt.Restart(parent=2, changes={"optimizer": {"lr": 0.001}})}
        ```
    """

    parent: int
    changes: Mapping[Any, Any]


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
    """The base class of schedulers, which decide when trials stop, pause and restart.

    Override the methods that you need, since each has a default. They are called on the thread that
    runs the sweep, so they must be quick. If one raises, the sweep stops with `SweepError`.

    Compare trials at equal `trial.progress`. Do not use `trial.step` for that, because it counts
    every report, of any metric. After a retry, a trial's steps may come again.

    A scheduler need not save its state. A resumed sweep calls `setup`, and then repeats every call
    of `on_report` and `on_end`, ignoring the answers. It leaves out the steps that were lost when a
    trial was killed. It does not repeat the calls of `review`.

    Attributes:
        needs_metric: Whether the sweep should stop with an error if it has no objective to give the
            scheduler. The default is True. Set it to False if you do not use `loss`.

    Examples:
        ```python
        class StopDiverging(pt.Scheduler):
            def on_report(self, trial, loss):
                if loss is not None and loss > 100:
                    return pt.Decision.STOP
                return pt.Decision.CONTINUE

        def train(config):
            for epoch in range(10):
                pt.report(loss=config["x"] ** epoch)

        pt.run(train, {"x": pt.grid_search([0.5, 5])}, metric="loss", scheduler=StopDiverging())
        ```
    """

    needs_metric = True

    def setup(self, sweep: SweepView) -> None:
        """Get ready for a sweep, and forget any earlier one.

        Args:
            sweep: Facts about the sweep. `sweep.trials` is the sequence of trials so far, which
                stays up to date. `sweep.total` is how many there will be, or infinity if only
                `time_budget` ends the sweep. `sweep.modes` maps each objective's name to its mode,
                and has the one key `""` if the sweep has no `metric`. There are also `sweep.space`
                and `sweep.seed`.

        Raises:
            ValueError: The scheduler cannot handle this sweep.
        """

    def next_decision(self, trial: Trial) -> float:
        """Return the next `trial.step` at which the trial must wait for the scheduler's decision.

        By default, a trial waits at every report. A later step lets it run on without waiting,
        which is faster.

        Args:
            trial: The running trial.
        """
        return trial.step + 1

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        """Decide on a trial that has just reported. The default is to let it continue.

        This is called for every report. The decision takes effect when the trial next waits for one
        (see `next_decision`).

        Args:
            trial: The trial. Its `history` ends with the report that is being judged. Do not change
                the reports in it.
            loss: The objective's value, negated if the mode is `"max"`, so that lower is always
                better. It is None if the report lacks the objective, and infinity if the value is
                not finite. With `rank_by=MeanOfLast(n)`, it is that mean.
        """
        return Decision.CONTINUE

    def on_end(self, trial: Trial, loss: float | None) -> Decision:
        """Take note of a trial that has finished, and will not be retried.

        Args:
            trial: The trial.
            loss: Its final loss, in the same form as for `on_report`.

        Returns:
            `Decision.END_SWEEP` to end the sweep. Any other decision has no effect.
        """
        return Decision.CONTINUE

    def review(self, paused: Sequence[Trial], stalled: bool) -> Mapping[int, Decision | Restart]:
        """Decide on paused trials. This is called whenever a trial pauses or ends.

        Args:
            paused: The trials that are paused.
            stalled: Whether nothing else is left to run. If you then decide on no trial, all the
                paused trials continue.

        Returns:
            A dict from trial ids to a `Decision` or a `Restart`. Trials left out stay paused.
        """
        return {}


def require_one_objective(scheduler: Scheduler, sweep: SweepView) -> None:
    if len(sweep.modes) > 1:
        raise ValueError(
            f"{type(scheduler).__name__} compares trials by one objective, and metric names "
            f"{len(sweep.modes)}; name a single metric, or do not use {type(scheduler).__name__}"
        )
