"""Runs the real core, searcher and scheduler against a clock on which each step takes a second.

Only the workers are simulated. Starting one, pausing a trial and asking the searcher take no time.
"""

import math

from procpool_tune.core.outbox import Outbox
from procpool_tune.core.scheduling import SchedulerGroup
from procpool_tune.core.sweep import Sweep
from procpool_tune.model import actions, events, layout
from procpool_tune.model.options import Policy
from procpool_tune.model.state import SweepState
from procpool_tune.schedulers.registry import scheduler_for
from procpool_tune.search.base import wants_progress
from procpool_tune.space.space import Point


class TimedSweep:
    """One sweep. `curve(config)` gives an iterator of losses, of which there are `length`."""

    def __init__(self, space, curve, length, proposer, scheduler, checkpoints, seconds, **policy):
        self._space, self._curve, self._length = space, curve, length
        self._proposer, self._checkpoints = proposer, checkpoints
        header = {"metrics": ["loss"], "modes": ["min"], "seed": 0, "step_by": None}
        self.state = SweepState(header, space)
        self.records = []
        self._sweep = Sweep(
            outbox=Outbox(self.state),
            schedulers=SchedulerGroup([scheduler_for(scheduler)], self.state, None, math.inf),
            # The extra half second lets a trial that ends with the budget be heard.
            policy=Policy(time_budget=seconds + 0.5, **policy),
            total=math.inf,
            searcher_learns=proposer.searcher is not None,
            searcher_watches=wants_progress(proposer.searcher),
            answer=None if proposer.searcher else proposer.suggest,
            now=0.0,
        )
        self._now, self._curves = 0, {}
        """Each trial's iterator, and the losses that it has given, since a step may be repeated."""
        self._running = {}
        """The assignment of each busy slot, and its latest step."""

    def run(self, workers):
        """Return the lowest last loss of the trials that trained to their end."""
        self._settle([events.SlotAdded(slot, events.SlotSpec({})) for slot in range(workers)])
        while not self._sweep.stop_reason:
            self._now += 1
            if self._now > self._sweep.next_deadline:
                break
            for slot in list(self._running):
                self._settle([self._step(slot)])
        ends = (t.metrics["loss"] for t in self.state.trials if t.step == self._length)
        return min(filter(math.isfinite, ends), default=math.inf)

    def _step(self, slot):
        assignment, step = self._running[slot]
        self._running[slot] = assignment, (step := step + 1)
        to_come, losses = self._curves[assignment.trial_id]
        if step > len(losses):
            losses.append(float(next(to_come)))
        metrics = {"loss": losses[step - 1]}
        path = layout.checkpoint(assignment.trial_id, step, assignment.attempt)
        checkpoint = (path, 1) if self._checkpoints else None
        return events.Reported(slot, step, metrics, checkpoint, True, is_resumable=True)

    def _settle(self, new_events):
        while new_events and not self._sweep.stop_reason:
            self._sweep.step(new_events, self._now)
            records, new_actions = self._sweep.take_output()
            self.records += records
            new_events = [event for action in new_actions if (event := self._carry_out(action))]

    def _carry_out(self, action):
        match action:
            case actions.StartWorker():
                return events.Ready(action.slot, 1)
            case actions.Ask():
                return self._proposer.suggest(action)
            case actions.Tell():
                self._proposer.tell(*action)
            case actions.Assign(slot, assignment):
                self._running[slot] = assignment, assignment.step
                if assignment.trial_id not in self._curves:
                    config = self._space.config(Point(assignment.params, {}))
                    self._curves[assignment.trial_id] = iter(self._curve(config)), []
            case actions.Answer() if action.stop or action.step == self._length:
                assignment, step = self._running.pop(action.slot)
                status = "stopped" if action.stop else "completed"
                return events.Finished(action.slot, status, float(step - assignment.step))
        return None
