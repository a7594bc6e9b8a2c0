"""Carries out a user's control requests to a live sweep, or says why it cannot.

The supervisor has already parsed each request, and checked what it can without the core. Every
request gets exactly one answer, which is a `request` record, so the sender learns what happened by
reading the journal. A request to add a trial needs the searcher, and is handled in trials.py.
"""

from ..model import events
from ..model.actions import Forget
from ..model.spelling import spelled
from ..model.state import discarded_text, ids_text, to_discard, to_rerun
from ..model.status import FINISHED, Status
from ..space.values import encode, has_label
from .attempt_end import AttemptEnds
from .attempts import Attempts
from .context import Context
from .placement import Placement
from .prefetch import Prefetcher
from .trials import TrialFactory


class LiveControl:
    """Handles the requests to kill, rerun or discard trials, and to override `run`'s arguments."""

    def __init__(
        self,
        context: Context,
        attempts: Attempts,
        ends: AttemptEnds,
        placement: Placement,
        prefetcher: Prefetcher,
    ) -> None:
        self._context = context
        self._attempts = attempts
        self._ends = ends
        self._placement = placement
        self._prefetcher = prefetcher

    def kill(self, event: events.KillTrial) -> None:
        outbox, trials = self._context.outbox, self._context.state.trials
        if not 0 <= event.trial_id < len(trials):
            why = (
                f"there is no trial {event.trial_id}: the sweep has {len(trials)}, numbered from 0"
            )
            return outbox.answer(event.request, False, why)
        trial = trials[event.trial_id]
        attempt = next((a for a in self._attempts.running.values() if a.trial is trial), None)
        # A trial that is running with no attempt has ended, and its outcome is being held.
        if trial.status in FINISHED or (trial.status is Status.RUNNING and not attempt):
            return outbox.answer(event.request, False, f"trial {trial.id} has ended already")
        if self._prefetcher.holds(trial):
            why = f"trial {trial.id} is just starting; ask again"
            return outbox.answer(event.request, False, why)
        if attempt:
            self._attempts.kill_on_request(attempt)
        else:
            self._placement.withdraw(trial)
            self._ends.conclude(trial, Status.STOPPED, 0.0, {"cut_short": True})
        outbox.answer(event.request, True, f"Trial {trial.id} is stopped, at step {trial.step}.")

    def rerun(self, event: events.RerunTrials) -> None:
        context, outbox = self._context, self._context.outbox
        try:
            trial_ids = self._rerunnable(event.which)
        except ValueError as error:
            return outbox.answer(event.request, False, str(error))
        listed = ids_text(trial_ids)
        with outbox.all_or_none():
            outbox.record({"event": "rerun", "trials": trial_ids})
            outbox.answer(event.request, True, f"Queued {len(trial_ids):,} again: {listed}")
        self._forget(trial_ids)
        for trial_id in trial_ids:
            context.queue.add(context.state.trials[trial_id])

    def discard(self, event: events.DiscardTrials) -> None:
        state, outbox = self._context.state, self._context.outbox
        try:
            trial_ids = to_discard(state, event.trial_ids)
        except ValueError as error:
            return outbox.answer(event.request, False, str(error))
        if trial_ids:
            outbox.record({"event": "discard", "trials": trial_ids})
            self._forget(trial_ids)
        outbox.answer(event.request, True, discarded_text(state, trial_ids))

    def _forget(self, trial_ids: list[int]) -> None:
        """Make everything that has learnt from these trials' outcomes go on without them."""
        context = self._context
        context.retention.recount()
        context.schedulers.start_over()
        if context.searcher.learns:
            context.outbox.act(Forget(frozenset(trial_ids)))

    def override(self, event: events.Set, factory: TrialFactory) -> None:
        """Record new values of `run`'s arguments, which may change the plan's length."""
        factory.plan_length = event.plan_length
        self._context.outbox.record(
            {
                "event": "request",
                "id": event.request,
                "done": True,
                "text": event.text,
                "settings": event.settings,
            }
        )

    def _rerunnable(self, which: list[int | str]) -> list[int]:
        """Return the ids of the trials to rerun, or raise ValueError with the user's answer."""
        state = self._context.state
        trial_ids = to_rerun(state, which)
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
                    f"and pass {spelled(rerun=...)} with {spelled(resume=True)}"
                )
        return trial_ids
