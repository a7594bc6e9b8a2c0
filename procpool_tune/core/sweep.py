"""The sweep's decisions, one event at a time."""

from collections.abc import Callable, Collection
from typing import Any

from ..model import actions, events
from ..model.errors import SweepError
from ..model.options import Policy
from ..model.records import Record, StopReason
from . import resume
from .attempt_end import AttemptEnds, Pauses
from .attempts import Attempts
from .checkpoint_retention import CheckpointRetention
from .control import LiveControl
from .gpus.policy import GpuPolicy
from .outbox import Outbox
from .placement import Placement
from .pool import Pool
from .prefetch import SHORT_SECONDS, Prefetcher
from .scheduling import SchedulerGroup
from .trials import SearcherUpdates, TrialFactory, TrialQueue
from .warnings import SanityChecks
from .worker_events import WorkerEvents

_ASK_AHEAD_AFTER, _LARGE_POOL = 100, 8
_ASK_AHEAD_IN_ANY_POOL_AFTER = 1_000
_TRIALS_FOR_A_STANDBY = 10
"""For each slot. Before that, more trials in flight would leave a searcher too much in the dark."""


class Sweep:
    """Call `step` with what has happened, and then `take_output`.

    `step` raises SweepError when the sweep cannot go on. However it ends, call `close`.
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
        """`total` is the plan's length. `answer` is as `TrialFactory` takes it."""
        self.state = state = outbox.state
        self.ending: StopReason | None = None
        self._schedulers = schedulers
        self._policy = policy
        self._asks_ahead = answer is None
        self._began, self._budget = now, policy.time_budget
        self._outbox = outbox
        outbox.advance_to(now)
        outbox.record(resume.session_record(state, policy, total))
        resume.drop_missing(outbox, missing_checkpoints)
        self._unfinished = resume.in_queue_order(state.trials)
        self._pool = pool = Pool(outbox, policy.limits)
        self._trial_queue = trial_queue = TrialQueue(pool)
        checks = SanityChecks(outbox, searcher_learns, schedulers.names_in_thresholds)
        self._retention = retention = CheckpointRetention(outbox, policy, boot)
        shared: Any = {
            "outbox": outbox,
            "schedulers": schedulers,
            "retention": retention,
        }
        attempts = Attempts(**shared, pool=pool, checks=checks, limits=policy.limits)
        self._attempts = attempts
        self._gpus = gpus = GpuPolicy(outbox, pool, attempts.running)
        teacher = SearcherUpdates(outbox, of_ends=searcher_learns, of_progress=searcher_watches)
        self._endings = AttemptEnds(
            **shared,
            attempts=self._attempts,
            trial_queue=trial_queue,
            checks=checks,
            gpu_faults=gpus.gpu_faults,
            max_retries=policy.max_retries,
            teacher=teacher,
        )
        self._pauses = Pauses(**shared, trial_queue=trial_queue, endings=self._endings)
        self._placement = Placement(pool, attempts, trial_queue, gpus.gpu_faults)
        self._supply = supply = TrialFactory(outbox, trial_queue, policy, total, answer)
        self._prefetcher = Prefetcher(
            outbox, pool, attempts, trial_queue, policy.max_trials_per_worker
        )
        self._can_prefetch, self._searcher_learns = can_prefetch, searcher_learns
        self._workers = WorkerEvents(
            outbox=outbox,
            pool=pool,
            attempts=attempts,
            endings=self._endings,
            prefetcher=self._prefetcher,
            teacher=teacher,
            policy=policy,
        )
        steering = LiveControl(
            **shared,
            attempts=attempts,
            trial_queue=trial_queue,
            endings=self._endings,
            placement=self._placement,
            prefetcher=self._prefetcher,
            supply=supply,
            searcher_learns=searcher_learns,
        )
        self._handlers: dict[type, Callable[[Any], None]] = {
            **gpus.handlers,
            **steering.handlers,
            **self._workers.handlers,
            events.CodeChecksums: lambda event: checks.imported(event.checksums),
            events.Notice: lambda event: outbox.warn(event.text, event.topic),
            events.Synced: lambda event: retention.synced(event.checkpoint),
            events.Suggested: supply.suggested,
        }

    @property
    def next_deadline(self) -> float:
        """When to call `step` even if nothing happens."""
        deadline = min(self._pool.next_deadline, self._budget_ends)
        for entry in self._endings.unconfirmed:
            deadline = min(deadline, entry.due)
        return deadline

    @property
    def _budget_ends(self) -> float:
        setting = self.state.settings.get("time_budget")
        return self._began + float(setting["value"] if setting else self._budget)

    def take_output(self) -> tuple[list[Record], list[actions.Action]]:
        """Write the records before carrying out any of the commands."""
        return self._outbox.take()

    def warn(self, text: str) -> None:
        self._outbox.warn(text)

    def step(self, new_events: list[events.Event], now: float) -> None:
        self._outbox.advance_to(now)
        if self._gpus.is_needed:
            self._gpus.observe_events(new_events)
        for event in new_events:
            self._handlers[type(event)](event)
        if self._unfinished:
            self._take_up_unfinished()
        if self._pool.withdrawn:
            self._pool.remove_withdrawn()
        if self._endings.unconfirmed:
            self._endings.confirm_due()
        if now >= self._pool.next_deadline:
            self._workers.expire()
        # If a review only stops trials, no event will come to prompt the next one.
        while self._trial_queue.paused and (self._pauses.has_news or self._stalled()):
            self._pauses.review(self._stalled())
        stop_reason = (
            StopReason.TARGET_REACHED if self.state.is_told_to_end else self._schedulers.ending
        )
        self._supply.search_is_over = stop_reason is not None
        # Reruns and confirmations are still owed when a scheduler has ended the search.
        if stop_reason and not (self._policy.confirm_top or self.state.unfinished_reruns):
            self.ending = stop_reason
        elif now >= self._budget_ends:
            self.ending = StopReason.TIME_BUDGET
        else:
            self._go_on(stop_reason or StopReason.FINISHED)

    def close(self, reason: StopReason, now: float, by_signal: bool = False) -> None:
        self._outbox.advance_to(now)
        self._attempts.abort_scheduler_call()
        self._endings.interrupt(by_signal)
        self._supply.refuse_additions()
        if reason is StopReason.TIME_BUDGET and self._policy.confirm_top:
            self.warn("time_budget came before confirm was done; resume with a lower num_samples")
        self._outbox.record({"event": "close", "reason": reason})

    def synced_at_close(self, new_events: list[events.Synced]) -> None:
        for event in new_events:
            self._retention.synced(event.checkpoint)

    def _go_on(self, ending: StopReason) -> None:
        fill = self._fill_gpu_slots if self._gpus.is_needed else self._fill_slots
        fill()
        # The plan may have run dry only now.
        while self._stalled() and (self._trial_queue.paused or self._supply.confirm_leaders()):
            if self._trial_queue.paused:
                self._pauses.review(stalled=True)
            fill()
        self._supply.keep_total()
        if self._stalled():
            self.ending = ending
        elif not self._pool.slots and self._pool.why_empty:
            raise SweepError(
                f"no worker slot is left: {self._pool.why_empty}\n"
                "Once that is mended, run again with the same path and resume=True."
            )

    def _take_up_unfinished(self) -> None:
        """Not until the first slots are known, since a trial's queue depends on them."""
        unfinished, self._unfinished = self._unfinished, []
        for trial in unfinished:
            self._endings.requeue_resumed(trial)

    def _stalled(self) -> bool:
        """Whether nothing but paused trials is left."""
        return self._supply.is_spent and not (
            self._attempts.running or self._endings.unconfirmed or self._placement.waiting
        )

    def _yet_to_start(self) -> float:
        return self._supply.left + self._placement.waiting

    def _fill_gpu_slots(self) -> None:
        while lost := self._gpus.before_placing(self._yet_to_start()):
            for event in lost:
                self._workers.slot_lost(event)
        self._fill_slots()
        self._gpus.after_placing(self._yet_to_start())

    def _fill_slots(self) -> None:
        supply, slots, queued = self._supply, self._pool.size, self._trial_queue.queued
        # Asking only for a worker that is ready lets the searcher use every result so far.
        wanted = idle = self._placement.place(upcoming=supply.left)
        if self._asks_ahead and (ahead := self._ahead(slots)):
            wanted += ahead - len(queued)
        supply.ask_for(wanted)
        if queued and idle:
            self._placement.start_queued()
        if (
            self._can_prefetch
            and (vacant := self._prefetcher.vacancies())
            and self._may_prefetch(slots)
        ):
            if not self._asks_ahead:
                supply.ask_for(len(vacant) - len(queued))
            self._prefetcher.fill(vacant)

    def _ahead(self, slots: int) -> int:
        """How many configs to keep ready. After many trials, a few more cost a searcher little."""
        planned = self.state.planned
        if slots >= _LARGE_POOL and planned > _ASK_AHEAD_AFTER:
            return slots // 4
        return int(slots > 1 and planned > _ASK_AHEAD_IN_ANY_POOL_AFTER)

    def _may_prefetch(self, slots: int) -> bool:
        is_stale = self._searcher_learns and self.state.planned < _TRIALS_FOR_A_STANDBY * slots
        # The budget's end would leave them pending.
        return not is_stale and self._outbox.now < self._budget_ends - 4 * SHORT_SECONDS
