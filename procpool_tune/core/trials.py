"""Makes new trials: the plan's, those added to a live sweep, and those that confirm leaders.

What the searcher is told.

The trials that are neither running nor finished.
"""

import math
from collections import deque
from collections.abc import Callable

from ..model import actions, events
from ..model.actions import Tell
from ..model.events import Add
from ..model.options import Policy
from ..model.records import NewTrial
from ..model.status import Status
from ..model.trial_state import TrialState
from ..search.base import IntermediateResults, observe
from ..search.plan import trial_seed
from ..space.space import Point, encode_point
from .outbox import Outbox
from .pool import Pool


class TrialQueue:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.queued: deque[TrialState] = deque()
        self.queued_alone: deque[TrialState] = deque()
        """Those that need their GPU to themselves."""
        self.paused: dict[int, TrialState] = {}

    def add(self, trial: TrialState) -> None:
        if trial.status is Status.PAUSED:
            self.paused[trial.id] = trial
        elif trial.alone and self._pool.any_shared:
            self.queued_alone.append(trial)
        else:
            self.queued.append(trial)

    def remove(self, trial: TrialState) -> None:
        self.paused.pop(trial.id, None)
        for queue in (self.queued, self.queued_alone):
            if trial in queue:
                queue.remove(trial)

    def take(self) -> TrialState:
        return self.queued.popleft()

    def take_paused(self, trial_id: int) -> TrialState:
        return self.paused.pop(trial_id)


class SearcherUpdates:
    def __init__(self, outbox: Outbox, *, of_ends: bool, of_progress: bool) -> None:
        self._outbox = outbox
        self._of_ends = of_ends
        self._progress = IntermediateResults(outbox.state.objective) if of_progress else None

    def reported(self, trial: TrialState) -> None:
        if self._progress and (observation := self._progress.reported(trial)):
            self._outbox.command(Tell(observation, is_running=True))

    def finished(self, trial: TrialState) -> None:
        if self._progress:
            self._progress.finished(trial)
        if self._of_ends and trial.confirms is None:
            self._outbox.command(Tell(observe(trial, self._outbox.state.objective)))


class TrialFactory:
    """Ids are given out as the searcher is asked, so whatever may leave a gap is asked alone."""

    def __init__(
        self,
        outbox: Outbox,
        trial_queue: TrialQueue,
        policy: Policy,
        places: float,
        answer: Callable[[actions.Ask], events.Suggested] | None,
    ) -> None:
        """`answer` is the proposer's, if that is quick and pure. Else `Ask` goes out."""
        self._outbox = outbox
        self._state = outbox.state
        self._trial_queue = trial_queue
        self._policy = policy
        self._answer = answer
        self.places = self._places_in_asks = places
        """The plan's length."""
        self._ran_dry_at: float | None = None
        self._unanswered = 0
        self._additions: deque[Add] = deque()
        self._is_adding = False
        self.search_is_over = False

    @property
    def left(self) -> float:
        """How many of the plan's trials are yet to be made, at most."""
        if self.search_is_over or self._ran_dry_at == self.places:
            return 0
        return max(self.places - self._state.planned, 0)

    @property
    def is_spent(self) -> bool:
        return not (self.left or self._unanswered or self._additions)

    def add(self, request: Add) -> None:
        self._additions.append(request)

    def ask_for(self, count: int) -> None:
        """Until that many of the plan's are on their way."""
        if not self._unanswered:
            self._places_in_asks = self.places
            while self._additions and not self._is_adding:
                self._is_adding, count = True, count - 1
                self._ask(self._additions[0].point)
        if self._additions or self._places_in_asks != self.places:
            return
        for _ in range(count - self._unanswered):
            if self._unanswered < self.left:
                self._ask(None)

    def suggested(self, event: events.Suggested) -> None:
        self._unanswered -= 1
        if self._is_adding:
            return self._added(event)
        if event.point is None:
            self._ran_dry_at = self._places_in_asks
        elif event.trial_id == len(self._state.trials):
            record = self._record(event.point, event.tries)
            if event.plan_index is not None and event.plan_index != self._state.planned:
                record["place"] = event.plan_index
            self._make(record, event.point)

    def confirm_leaders(self) -> bool:
        """Call it when nothing else is left to run. Returns whether there now is."""
        state, before = self._state, len(self._state.trials)
        leaders = state.leaders(self._policy.confirm_top) if self._policy.confirm_top else []
        with self._outbox.all_or_none():
            for leader in map(state.trials.__getitem__, leaders):
                _, runs = state.stats.confirming.get(leader.id, (None, []))
                point = state.point(leader)
                for _ in range(self._policy.confirm_seeds - len(runs)):
                    self._make({**self._record(point, leader.tries), "confirms": leader.id}, point)
        return len(state.trials) > before

    def keep_total(self) -> None:
        total = len(self._state.trials) + self.left
        if (known := None if total == math.inf else int(total)) != self._state.total:
            self._outbox.record({"event": "total", "total": known})

    def refuse_additions(self) -> None:
        for addition in self._additions:
            self._outbox.answer(addition.request, False, "the sweep ended before it was added")

    def _ask(self, added: Point | None) -> None:
        ask = actions.Ask(len(self._state.trials) + self._unanswered, self._places_in_asks, added)
        self._unanswered += 1
        if self._answer is None:
            self._outbox.command(ask)
        else:
            self.suggested(self._answer(ask))

    def _added(self, event: events.Suggested) -> None:
        request, self._is_adding = self._additions.popleft().request, False
        if event.point is None:
            return self._outbox.answer(request, False, event.problem)
        with self._outbox.all_or_none():
            self._make({**self._record(event.point, event.tries), "added": True}, event.point)
            config = self._state.space.root.build(*event.point, objects=())
            self._outbox.answer(
                request, True, f"Queued as trial {event.trial_id}: {config!r:.2000}"
            )

    def _record(self, point: Point, tries: int) -> NewTrial:
        trial_id = len(self._state.trials)
        seed = trial_seed(self._state.header["seed"], trial_id)
        record: NewTrial = {"event": "trial", "trial": trial_id, "seed": seed, "params": {}}
        if tries:
            record["tries"] = tries
        return {**record, **encode_point(point)}

    def _make(self, record: NewTrial, point: Point) -> None:
        self._outbox.record(record)
        trial = self._state.trials[record["trial"]]
        self._state.keep_objects(trial, point)
        self._trial_queue.add(trial)
