"""The core of a sweep: events go in, and records and actions come out.

    workers, by way of the backend     Ready, Reported, Finished, Exited, ...
    GPU monitor and lease client       GpuMemory, Granted, Recalled, ...
    searcher, store and user           Suggested, Synced, KillTrial, Set, ...
                   |
                   |  events (model/events.py), and the time
                   v
    +-- Sweep.step -----------------------------------------------------------+
    |  1. handle each event            attempts, attempt_end, pool, control   |
    |  2. act on deadlines that passed attempt_end                            |
    |  3. review paused trials         scheduling                             |
    |  4. stop, or fill the free slots gpus/, placement, trials, prefetch     |
    +-------------------------------------------------------------------------+
                   |
                   v
                Outbox ---- applies each record at once ----> SweepState
                   |
                   |  Sweep.take_output
                   +--> first, the records (model/records.py) go to the journal
                   +--> then, the actions (model/actions.py) are carried out,
                        and their results come back as later events

Workers die, hang and race with the supervisor in more ways than tests with real processes could
cover. Every decision is therefore made here, in code that does no I/O and reads no clock, and which
tests/support/simulator.py can drive through thousands of sweeps with faults. The supervisor only
moves data in and out.

Records are written before actions run, so nothing happens that the journal does not know of. A
sweep that is killed at any moment can thus be resumed from whatever part of its journal exists.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

from ..model import actions, events
from ..model.errors import SweepError
from ..model.options import Policy
from ..model.records import Record, StopReason
from ..model.spelling import spelled
from ..model.status import Status
from . import resume
from .attempt_end import AttemptEnds
from .attempts import Attempts
from .context import Context
from .control import LiveControl
from .gpus.policy import GpuPolicy
from .outbox import Outbox
from .placement import Placement
from .prefetch import Prefetcher
from .scheduling import SchedulerGroup
from .trials import SearcherUpdates, TrialFactory

_ASK_AHEAD_AFTER, _LARGE_POOL = 100, 8
_ASK_AHEAD_IN_ANY_POOL_AFTER = 1_000


class Sweep:
    """The state machine that makes all of a sweep's decisions.

    Call `step` with what has happened, and then `take_output`, until `stop_reason` is set. `step`
    raises SweepError when the sweep cannot go on. However the sweep ends, call `close`.

    Args:
        outbox: Holds the sweep's state, to which a resumed journal has already been applied.
        total: How many trials the plan has.
        searcher_learns: Whether the searcher is to be told each trial's outcome.
        answer: Suggests a config at once, if that is quick and pure. If None, `Ask` goes out.
        missing_checkpoints: The checkpoints that the journal names and the folder lacks.
        searcher_watches: Whether the searcher is to be told of running trials' reports.
        boot: The id of the machine's present boot, for checkpoints that are not yet synced.
        can_prefetch: Whether the backend can prefetch, and no scheduler has a say in trials.
    """

    def __init__(
        self,
        *,
        outbox: Outbox,
        schedulers: SchedulerGroup,
        policy: Policy,
        total: float,
        searcher_learns: bool,
        answer: Callable[[actions.Ask], events.Suggested] | None,
        now: float,
        missing_checkpoints: Collection[str] = (),
        searcher_watches: bool = False,
        boot: str = "",
        can_prefetch: bool = False,
    ) -> None:
        self.state = outbox.state
        self.stop_reason: StopReason | None = None
        """Why the sweep is over, once it is."""
        self._began = now
        self._pace_since = now, len(self.state.trials)
        """The time, and the number of trials, from which the pace of new trials is measured."""
        self._asks_ahead = answer is None
        self._can_prefetch = can_prefetch

        outbox.advance_to(now)
        outbox.record(resume.run_started(self.state, policy, total, searcher_learns))
        resume.drop_missing(outbox, missing_checkpoints)
        self._resumed = resume.in_queue_order(self.state.trials)
        """The unfinished trials of an earlier run, until the first step queues them."""

        searcher = SearcherUpdates(outbox, learns=searcher_learns, watches=searcher_watches)
        self._context = context = Context(outbox, policy, schedulers, searcher, boot)
        self._factory = TrialFactory(
            outbox, context.queue, policy, total, answer, self._trials_left
        )
        self._attempts = Attempts(context)
        self._placement = Placement(context, self._attempts)
        self._prefetcher = Prefetcher(context, self._attempts)
        self._ends = AttemptEnds(context, self._attempts, self._prefetcher)
        self._gpus = GpuPolicy(context, self._attempts.running)
        self._handlers = self._handler_table()

    def _handler_table(self) -> dict[type[events.Event], Callable[[Any], None]]:
        """Return the handler of each kind of event. A handler takes only its own kind."""
        context, attempts, ends, gpus = self._context, self._attempts, self._ends, self._gpus
        outbox, pool, factory = context.outbox, context.pool, self._factory
        control = LiveControl(context, attempts, ends, self._placement, self._prefetcher)
        return {
            events.SlotAdded: gpus.slot_added,
            events.SlotLost: ends.slot_lost,
            events.Withdrawn: pool.withdraw,
            events.Ready: pool.ready,
            events.Exited: ends.exited,
            events.Released: pool.released,
            events.Reported: attempts.reported,
            events.Saving: attempts.saving,
            events.TrainingStopped: attempts.training_stopped,
            events.ClockSwitched: attempts.clock_switched,
            events.Queried: attempts.queried,
            events.Replied: attempts.replied,
            events.SupervisorStalled: attempts.supervisor_stalled,
            events.Finished: ends.finished,
            events.PrefetchCancelled: lambda event: self._prefetcher.requeue(event.slot),
            events.GpuMemory: gpus.memory_measured,
            events.GpuRoom: gpus.room_measured,
            events.Granted: gpus.leases.granted,
            events.Recalled: gpus.leases.recalled,
            events.Waiting: lambda event: outbox.record({"event": "waiting", "text": event.text}),
            events.CodeChecksums: lambda event: context.checks.code_loaded(event.checksums),
            events.Notice: lambda event: outbox.warn(event.text, event.topic),
            events.Synced: lambda event: context.retention.synced(event.checkpoint),
            events.Suggested: factory.suggested,
            events.Add: factory.add,
            events.KillTrial: control.kill,
            events.RerunTrials: control.rerun,
            events.DiscardTrials: control.discard,
            events.Set: lambda event: control.override(event, factory),
            events.Refused: lambda event: outbox.answer(event.request, False, event.why),
        }

    @property
    def next_deadline(self) -> float:
        """The time at which to call `step` even if nothing has happened."""
        deadline = min(self._context.pool.next_deadline, self._budget_ends)
        for entry in self._ends.held:
            deadline = min(deadline, entry.due)
        return deadline

    @property
    def _budget_ends(self) -> float:
        override = self.state.settings.get("time_budget")
        budget = override["value"] if override else self._context.policy.time_budget
        return self._began + float(budget)

    @property
    def _seconds_to_search(self) -> float:
        """What is left of `time_budget`, less the time that `confirm` should need."""
        context = self._context
        rounds = self._factory.rounds_to_confirm(context.pool.size or 1)
        confirming = rounds * context.schedulers.seconds_to_reserve(paused=())
        return self._budget_ends - context.outbox.now - confirming

    def _trials_left(self) -> float:
        """Return about how many more trials the time and the stop rules allow."""
        return min(self._trials_in_time(), self._context.schedulers.trials_before_giving_up())

    def _trials_in_time(self) -> float:
        """Return how many more trials can start early enough to finish, at this run's pace."""
        context, best = self._context, self.state.stats.best
        if not (self.state.counts[Status.STOPPED] or context.queue.paused):
            # The first trials train to their end, and so say little of the pace to come.
            self._pace_since = context.outbox.now, len(self.state.trials)
        since, trials_before = self._pace_since
        elapsed = context.outbox.now - since
        if self._budget_ends == math.inf or not elapsed:
            return math.inf
        # Only scheduler="auto" times full runs. For the others, the best trial stands for one.
        reserved = context.schedulers.seconds_to_reserve(context.queue.paused)
        full_run = max(reserved, best.duration if best else 0.0)
        made = max(len(self.state.trials) - trials_before, 1)
        return max(self._seconds_to_search - full_run, 0.0) * made / elapsed

    def take_output(self) -> tuple[list[Record], list[actions.Action]]:
        """Return the new records and actions. Write every record before running any action."""
        return self._context.outbox.take()

    def warn(self, text: str) -> None:
        self._context.outbox.warn(text)

    def step(self, new_events: list[events.Event], now: float) -> None:
        """Handle the events and any deadlines that have passed, and start what can start."""
        context, ends = self._context, self._ends
        context.outbox.advance_to(now)
        if self._gpus.is_needed:
            self._gpus.observe_events(new_events)
        for event in new_events:
            self._handlers[type(event)](event)
        if self._resumed:
            self._queue_resumed()
        if context.pool.withdrawn:
            context.pool.remove_withdrawn()
        if ends.held:
            ends.settle_due()
        if now >= context.pool.next_deadline:
            ends.handle_overdue()
        # This is a loop because a review that only stops trials leads to no event, and so nothing
        # would prompt the next one.
        while context.queue.paused and (context.pauses.needs_review or self._is_stalled()):
            context.pauses.review(self._is_stalled(), self._seconds_to_search, ends.after_end)
        is_told_to_end = self.state.is_told_to_end
        early = StopReason.TARGET_REACHED if is_told_to_end else context.schedulers.stop_reason
        self._factory.search_is_over = early is not None
        # Reruns and confirmations must still run when a scheduler has ended the search.
        if early and not (context.policy.confirm_top or self.state.unfinished_reruns):
            self.stop_reason = early
        elif now >= self._budget_ends:
            self.stop_reason = StopReason.TIME_BUDGET
        elif self._is_too_late_for_a_trial():
            self._factory.search_is_over = True
            self._start_work(early or StopReason.TIME_BUDGET)
        else:
            self._start_work(early or StopReason.FINISHED)

    def close(self, reason: StopReason, now: float, by_signal: bool = False) -> None:
        """Record the end of every running attempt, and of this run."""
        self._context.outbox.advance_to(now)
        is_cut_off = now >= self._budget_ends
        self._attempts.abort_scheduler_call()
        self._ends.interrupt_all(by_signal)
        self._factory.refuse_additions()
        if reason is StopReason.TIME_BUDGET and self._context.policy.confirm_top and is_cut_off:
            self.warn(
                "time_budget ran out before confirm had finished its runs with new seeds; to "
                f"finish them without more search, resume with {spelled(num_samples=1)}"
            )
        self._context.outbox.record({"event": "close", "reason": reason})

    def synced_at_close(self, new_events: list[events.Synced]) -> None:
        """Take note of checkpoints that reached the disk after `close`."""
        for event in new_events:
            self._context.retention.synced(event.checkpoint)

    def _queue_resumed(self) -> None:
        # This waits for the first step, since which queue a trial joins depends on the slots.
        resumed, self._resumed = self._resumed, []
        for trial in resumed:
            self._ends.requeue_resumed(trial)

    def _start_work(self, reason_if_done: StopReason) -> None:
        """Fill the free slots, or stop the sweep if there is nothing left to run."""
        context = self._context
        fill = self._fill_gpu_slots if self._gpus.is_needed else self._fill_slots
        fill()
        # Filling the slots may have shown that the searcher has nothing more to suggest.
        if context.queue.paused and self._continue_finalists():
            fill()
        while self._has_nothing_to_run():
            if context.queue.paused and self._is_stalled():
                context.pauses.review(True, self._seconds_to_search, self._ends.after_end)
            elif not self._factory.confirm_leaders():
                break
            fill()
        self._factory.record_total()
        if self._has_nothing_to_run():
            # Any trial that is still paused could not finish in time, and waits for a resume.
            self.stop_reason = StopReason.TIME_BUDGET if context.queue.paused else reason_if_done
        elif not context.pool.slots and context.pool.why_empty:
            raise SweepError(
                f"no worker is left to run trials: {context.pool.why_empty}\nOnce that is fixed, "
                f"run again with the same path and {spelled(resume=True)}."
            )

    def _is_too_late_for_a_trial(self) -> bool:
        """Return whether trials are yet to be made, and the scheduler says none could finish."""
        context = self._context
        if self._budget_ends == math.inf or not self._factory.left:
            return False
        full_run = context.schedulers.seconds_to_reserve(paused=())
        if full_run > self._budget_ends - self._began:
            self.warn(
                "no more trials are started, since a full one takes longer than all of "
                "time_budget; raise time_budget"
            )
        return context.schedulers.seconds_to_reserve(context.queue.paused) > self._seconds_to_search

    def _is_stalled(self) -> bool:
        """Return whether nothing can run until a scheduler decides on the paused trials."""
        return self._has_nothing_to_run() and not self._context.schedulers.has_finalists

    def _continue_finalists(self) -> bool:
        """Once no new trial is to come, queue paused leaders for the free slots, if any can go."""
        context = self._context
        taken = len(self._attempts.running) + self._placement.waiting
        # Slots may be missing for a while, and that is no reason to give up on the leaders.
        free = max(context.pool.size, 1) - taken
        return (
            free > 0
            and self._factory.is_exhausted
            and context.pauses.continue_finalists(
                free, self._seconds_to_search, self._ends.after_end
            )
        )

    def _has_nothing_to_run(self) -> bool:
        """Return whether no trial is running or can start, though some may be paused."""
        return self._factory.is_exhausted and not (
            self._attempts.running or self._ends.held or self._placement.waiting
        )

    def _yet_to_start(self) -> float:
        return self._factory.left + self._placement.waiting

    def _fill_gpu_slots(self) -> None:
        while lost := self._gpus.before_placing(self._yet_to_start()):
            for event in lost:
                self._ends.slot_lost(event)
        self._fill_slots()
        self._gpus.after_placing(self._yet_to_start())

    def _fill_slots(self) -> None:
        factory, queued = self._factory, self._context.queue.queued
        # Asking only for a worker that is ready lets the searcher use every result so far.
        wanted = idle = self._placement.place(upcoming=factory.left)
        if self._asks_ahead and (ahead := self._configs_to_keep_ready()):
            wanted += ahead - len(queued)
        factory.ask_for(wanted)
        if queued and idle:
            self._placement.start_queued()
        if (
            self._can_prefetch
            and (slots := self._prefetcher.review_slots())
            and self._prefetcher.is_allowed(self._budget_ends)
        ):
            if not self._asks_ahead:
                factory.ask_for(len(slots) - len(queued))
            self._prefetcher.fill(slots)

    def _configs_to_keep_ready(self) -> int:
        """Return how many configs to ask for early, so that a worker need not wait for one.

        Such a config is chosen without the latest results, which matters little after many trials.
        """
        planned, slots = self.state.planned, self._context.pool.size
        if slots >= _LARGE_POOL and planned > _ASK_AHEAD_AFTER:
            return slots // 4
        return int(slots > 1 and planned > _ASK_AHEAD_IN_ANY_POOL_AFTER)
