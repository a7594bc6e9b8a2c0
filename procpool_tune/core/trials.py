"""Creates trials, queues those that wait, and tells the searcher how they did.

A trial comes from the plan, from a user's request to add one, or from `confirm`, which repeats the
leaders with new seeds. Trials are created only as slots come free, so that the searcher can use the
latest results, and a sweep with no limit on its trials needs no list of them.

A slow searcher runs on another thread, so several requests for configs may be outstanding at once.
Each reserves a trial's id, and ids must have no gaps. A request that may give no trial (an added
config, or the first after the plan's length changes) therefore waits until no other is outstanding.
"""

import math
from collections import deque
from collections.abc import Callable

from ..model import actions, events
from ..model.actions import Tell
from ..model.confirmation import REPEATS_TO_TELL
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

_SEEDS_UNUSED = (
    "confirm: the seeds had no effect, since every run with a new seed gave exactly the same value "
    "again. No more are run. If the training fixes its own seed, use get_context().seed in its "
    "place, or {seed} in a command. Otherwise the metric may be too coarse to show their effect."
)


class TrialQueue:
    """The trials that wait: for any slot, for a GPU to themselves, or for their scheduler."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.queued: deque[TrialState] = deque()
        self.queued_alone: deque[TrialState] = deque()
        """The trials that need a GPU to themselves."""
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
    """Tells the searcher of finished trials if it `learns`, and of reports if it `watches`."""

    def __init__(self, outbox: Outbox, *, learns: bool, watches: bool) -> None:
        self._outbox = outbox
        self.learns = learns
        self._progress = IntermediateResults(outbox.state.objective) if watches else None

    def reported(self, trial: TrialState) -> None:
        if self._progress and (observation := self._progress.reported(trial)):
            self._outbox.act(Tell(observation, is_running=True))

    def paused(self, trial: TrialState) -> None:
        if self._progress and (observation := self._progress.paused(trial)):
            self._outbox.act(Tell(observation, is_running=True))

    def finished(self, trial: TrialState) -> None:
        if self._progress:
            self._progress.finished(trial)
        if self.learns and trial.confirms is None:
            self._outbox.act(Tell(observe(trial, self._outbox.state.objective)))


class TrialFactory:
    """Asks the searcher for configs, and creates a trial from each answer."""

    def __init__(
        self,
        outbox: Outbox,
        queue: TrialQueue,
        policy: Policy,
        plan_length: float,
        answer: Callable[[actions.Ask], events.Suggested] | None,
        trials_left: Callable[[], float],
    ) -> None:
        """If `answer` is given, it is called for each config. Otherwise an `Ask` goes out."""
        self._trials_left = trials_left
        self._outbox = outbox
        self._state = outbox.state
        self._queue = queue
        self._policy = policy
        self._answer = answer
        self.plan_length = self._length_in_asks = plan_length
        """How many trials the plan has. Outstanding requests still have `_length_in_asks`."""
        self._exhausted_at: float | None = None
        """The plan's length when the searcher had no more to suggest. A new length may give
        more.
        """
        self._unanswered = 0
        self._additions: deque[Add] = deque()
        self._is_adding = False
        self.search_is_over = False

    @property
    def left(self) -> float:
        """The greatest number of the plan's trials that may yet be created."""
        if self.search_is_over or self._exhausted_at == self.plan_length:
            return 0
        return max(self.plan_length - self._state.planned, 0)

    @property
    def is_exhausted(self) -> bool:
        """Whether no trial is left to create, apart from confirmation runs."""
        return not (self.left or self._unanswered or self._additions)

    def add(self, request: Add) -> None:
        self._additions.append(request)

    def ask_for(self, count: int) -> None:
        """Ask for any added configs, and then for the plan's until `count` are on their way."""
        if not self._unanswered:
            self._length_in_asks = self.plan_length
            while self._additions and not self._is_adding:
                self._is_adding, count = True, count - 1
                self._ask(self._additions[0].point)
        if self._additions or self._length_in_asks != self.plan_length:
            return
        for _ in range(count - self._unanswered):
            if self._unanswered < self.left:
                self._ask(None)

    def suggested(self, event: events.Suggested) -> None:
        self._unanswered -= 1
        if self._is_adding:
            return self._added(event)
        if event.point is None:
            self._exhausted_at = self._length_in_asks
        elif event.trial_id == len(self._state.trials):
            record = self._new_record(event.point, event.tries)
            if event.plan_index is not None and event.plan_index != self._state.planned:
                record["place"] = event.plan_index
            self._create(record, event.point)

    def confirm_leaders(self) -> bool:
        """Create the confirmation runs that the leaders lack, and return whether there were any.

        Call this when nothing else is left to run, since only then are the leaders known.
        """
        state, policy, before = self._state, self._policy, len(self._state.trials)
        if not (leaders := state.leaders(policy.confirm_top) if policy.confirm_top else []):
            return False
        made = {id: len(state.stats.confirming.get(id, (None, ()))[1]) for id in leaders}
        # Leaders that tie may tie on a shared seed too, so they count as one.
        values = {state.trials[id].score(state.objective) for id in leaders}
        wanted = self._first_seeds(len(values))
        if min(made.values()) >= wanted:
            if state.stats.seeds_have_no_effect:
                self._outbox.warn(_SEEDS_UNUSED)
                return False
            wanted = policy.confirm_seeds
        with self._outbox.all_or_none():
            for leader in map(state.trials.__getitem__, leaders):
                point = state.point(leader)
                for index in range(made[leader.id], wanted):
                    record = self._new_record(point, leader.tries)
                    record["seed"], record["confirms"] = self._confirming_seed(index), leader.id
                    self._create(record, point)
        return len(state.trials) > before

    def rounds_to_confirm(self, slots: int) -> int:
        """Return how long `confirm` should take on this many slots, counted in full runs."""
        if not (top := self._policy.confirm_top):
            return 0
        seeds, first = self._policy.confirm_seeds, self._first_seeds(top)
        # One round is spare, since the leaders may be slower than the median trial.
        return math.ceil(top * first / slots) + math.ceil(top * (seeds - first) / slots) + 1

    def _first_seeds(self, leaders: int) -> int:
        """Return how many of each leader's runs come first, to show if the rest would be wasted."""
        return min(math.ceil(REPEATS_TO_TELL / leaders), self._policy.confirm_seeds)

    def _confirming_seed(self, index: int) -> int:
        """Return the seed of every leader's run with this index, and of no other trial."""
        # Runs that `learn_from` carried over had another sweep's seeds, which new ones must match.
        made = (runs for _, runs in self._state.stats.confirming.values() if index < len(runs))
        runs = next(made, None)
        return runs[index].seed if runs else trial_seed(self._state.header["seed"], -1 - index)

    def record_total(self) -> None:
        """Record the number of trials that the sweep expects to have, if it has changed."""
        total = len(self._state.trials) + self.left
        if (known := None if total == math.inf else int(total)) != self._state.total:
            self._outbox.record({"event": "total", "total": known})

    def refuse_additions(self) -> None:
        for addition in self._additions:
            self._outbox.answer(addition.request, False, "the sweep ended before it was added")

    def _ask(self, added: Point | None) -> None:
        trial_id = len(self._state.trials) + self._unanswered
        ask = actions.Ask(trial_id, self._length_in_asks, added)
        self._unanswered += 1
        if self._answer is None:
            # Only a searcher needs this estimate, and a sweep with one never answers at once.
            self._outbox.act(ask._replace(trials_left=self._trials_left()))
        else:
            self.suggested(self._answer(ask))

    def _added(self, event: events.Suggested) -> None:
        request, self._is_adding = self._additions.popleft().request, False
        if event.point is None:
            return self._outbox.answer(request, False, event.problem)
        with self._outbox.all_or_none():
            self._create({**self._new_record(event.point, event.tries), "added": True}, event.point)
            config = self._state.space.root.build(*event.point, objects=())
            self._outbox.answer(
                request, True, f"Queued as trial {event.trial_id}: {config!r:.2000}"
            )

    def _new_record(self, point: Point, tries: int) -> NewTrial:
        trial_id = len(self._state.trials)
        seed = trial_seed(self._state.header["seed"], trial_id)
        record: NewTrial = {"event": "trial", "trial": trial_id, "seed": seed, "params": {}}
        if tries:
            record["tries"] = tries
        return {**record, **encode_point(point)}

    def _create(self, record: NewTrial, point: Point) -> None:
        self._outbox.record(record)
        trial = self._state.trials[record["trial"]]
        self._state.keep_objects(trial, point)
        self._queue.add(trial)
