"""Carries out what is asked of a live sweep, or says why not."""

from collections.abc import Callable
from typing import Any

from ..model import events
from ..model.actions import Forget
from ..model.state import to_rerun
from ..model.status import FINISHED, Status
from ..space.values import encode, has_label
from .attempt_end import AttemptEnds
from .attempts import Attempts
from .checkpoint_retention import CheckpointRetention
from .outbox import Outbox
from .placement import Placement
from .prefetch import Prefetcher
from .scheduling import SchedulerGroup
from .trials import TrialFactory, TrialQueue


class LiveControl:
    def __init__(
        self,
        *,
        outbox: Outbox,
        attempts: Attempts,
        trial_queue: TrialQueue,
        endings: AttemptEnds,
        placement: Placement,
        retention: CheckpointRetention,
        schedulers: SchedulerGroup,
        prefetcher: Prefetcher,
        supply: TrialFactory,
        searcher_learns: bool,
    ) -> None:
        self._outbox = outbox
        self._state = outbox.state
        self._attempts = attempts
        self._trial_queue = trial_queue
        self._endings = endings
        self._placement = placement
        self._retention = retention
        self._schedulers = schedulers
        self._prefetcher = prefetcher
        self._supply = supply
        self._searcher_learns = searcher_learns
        self.handlers: dict[type, Callable[[Any], None]] = {
            events.Add: supply.add,
            events.KillTrial: self._kill,
            events.RerunTrials: self._rerun,
            events.Set: self._set,
            events.Refused: lambda event: outbox.answer(event.request, False, event.why),
        }

    def _kill(self, event: events.KillTrial) -> None:
        trials = self._state.trials
        if not 0 <= event.trial_id < len(trials):
            why = f"there is no trial {event.trial_id}: the sweep has {len(trials)}, from 0"
            return self._outbox.answer(event.request, False, why)
        trial = trials[event.trial_id]
        attempt = next((a for a in self._attempts.running.values() if a.trial is trial), None)
        if trial.status in FINISHED or (trial.status is Status.RUNNING and not attempt):
            return self._outbox.answer(event.request, False, f"trial {trial.id} has ended already")
        if any(prefetched.trial is trial for prefetched in self._prefetcher.waiting.values()):
            why = f"trial {trial.id} is just starting; ask again"
            return self._outbox.answer(event.request, False, why)
        if attempt:
            self._attempts.kill(attempt)
        else:
            self._placement.withdraw(trial)
            self._endings.conclude(trial, Status.STOPPED, 0.0, {"cut_short": True})
        self._outbox.answer(
            event.request, True, f"Trial {trial.id} is stopped, at step {trial.step}."
        )

    def _rerun(self, event: events.RerunTrials) -> None:
        try:
            trial_ids = self._rerunnable(event.which)
        except ValueError as error:
            return self._outbox.answer(event.request, False, str(error))
        with self._outbox.all_or_none():
            self._outbox.record({"event": "rerun", "trials": trial_ids})
            listed = ", ".join(map(str, trial_ids[:20])) + ", ..." * (len(trial_ids) > 20)
            self._outbox.answer(event.request, True, f"Queued {len(trial_ids):,} again: {listed}")
        self._retention.recount()
        self._schedulers.start_over()
        if self._searcher_learns:
            self._outbox.command(Forget(frozenset(trial_ids)))
        for trial_id in trial_ids:
            self._trial_queue.add(self._state.trials[trial_id])

    def _rerunnable(self, which: list[int | str]) -> list[int]:
        state, trial_ids = self._state, to_rerun(self._state, which)
        for trial in (state.trials[entry] for entry in which if isinstance(entry, int)):
            if trial.status not in FINISHED:
                raise ValueError(
                    f"trial {trial.id} is {trial.status}; only a finished one is rerun"
                )
        if not trial_ids:
            raise ValueError(f"no trial is {' or '.join(map(str, which))}")
        for trial in map(state.trials.__getitem__, trial_ids):
            if has_label(encode(state.point(trial).given, lambda value: None)):
                raise ValueError(
                    f"trial {trial.id}'s config has an object from an earlier run; stop the sweep, "
                    "and pass rerun= with resume=True"
                )
        return trial_ids

    def _set(self, event: events.Set) -> None:
        self._supply.places = event.plan_length
        self._outbox.record(
            {
                "event": "request",
                "id": event.request,
                "done": True,
                "text": event.text,
                "settings": event.settings,
            }
        )
