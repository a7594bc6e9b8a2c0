"""Brings a searcher back to where a stored sweep left it.

Searchers store nothing, so their state is rebuilt from the journal, in one of two ways.

An exact replay asks and tells the searcher everything again, in the original order. The resumed
sweep then makes the same trials as an uninterrupted one. The journal shows that order only if there
was one worker and no trial was added, rerun or discarded. The searcher must also be a
`ReplayableSearcher`, and the sweep short enough for the replay to be quick.

Otherwise, or if the replay suggests other params than the journal has, the searcher gets a new seed
and is only told the results. It knows as much, but goes on along a different path.
"""

from ..model.actions import Ask, Tell
from ..model.objective import Observation
from ..model.records import NewTrial, PriorObservation, Record
from ..model.state import SweepState
from ..model.status import FINISHED, Status
from ..space.space import Params
from .base import IntermediateResults, ReplayableSearcher, Searcher, observe, wants_progress
from .plan import Plan
from .proposer import Proposer, Where

_MOST_REPLAYED = 1_000
"""A sweep with more trials than this is not replayed exactly."""


class SearchHistory:
    """Collects from a journal's records what the searcher was asked and told."""

    def __init__(
        self, state: SweepState, plan: Plan, searcher: Searcher | None, where: Where | None = None
    ) -> None:
        self._state = state
        self._plan = plan
        self._searcher = searcher
        self._where = where
        self._calls: list[NewTrial | Tell] | None = None
        """Every ask and tell in order, or None if an exact replay is ruled out."""
        if isinstance(searcher, ReplayableSearcher):
            self._calls = []
        self._progress = IntermediateResults(state.objective) if wants_progress(searcher) else None
        self._intermediate: list[Tell] = []
        self._priors: list[Tell] = []
        self._carried: list[Params] = []

    def take(self, record: Record) -> None:
        """Take note of a record, which must have been applied to the state already."""
        if self._progress and record["event"] == "report":
            self._take_progress(self._progress.reported(self._state.trials[record["trial"]]))
        elif self._progress and record["event"] == "end" and record["status"] == Status.PAUSED:
            self._take_progress(self._progress.paused(self._state.trials[record["trial"]]))
        elif record["event"] == "trial" and "origin" in record:
            if "confirms" not in record:
                self._carried.append(record["params"])
            return
        elif record["event"] == "lesson" and self._searcher:
            self._take_prior(record)
        elif record["event"] == "rerun" or record["event"] == "discard":
            gone, self._calls = set(record["trials"]), None
            self._intermediate = [
                g for g in self._intermediate if g.observation.trial_id not in gone
            ]
        if self._calls is None:
            return
        if record["event"] == "trial":
            self._calls = None if "added" in record else self._calls
            if self._calls is not None and "confirms" not in record:
                self._calls.append(record)
        elif record["event"] == "end":
            trial = self._state.trials[record["trial"]]
            if trial.status in FINISHED and trial.confirms is None:
                self._calls.append(Tell(observe(trial, self._state.objective)))
        elif record["event"] == "start" and (record["slot"] or record["trial"] >= _MOST_REPLAYED):
            self._calls = None

    def resumed(self) -> tuple[Proposer, list[Tell]]:
        """Return a proposer, and what it must be told before it is asked anything."""
        state = self._state
        if self._calls is not None and self._replay(proposer := self._new_proposer(0), self._calls):
            return proposer, []
        proposer = self._new_proposer(len(state.trials))
        proposer.remember(state.trials)
        finished = (t for t in state.trials if self._searcher and t.status in FINISHED)
        counted = (t for t in finished if t.confirms is None and not t.is_discarded)
        ends = [Tell(observe(t, state.objective)) for t in counted]
        return proposer, self._priors + self._intermediate + ends

    def _take_progress(self, observation: Observation | None) -> None:
        if observation:
            self._intermediate.append(Tell(observation, is_running=True))
            if self._calls is not None:
                self._calls.append(self._intermediate[-1])

    def _take_prior(self, prior: PriorObservation) -> None:
        """Take note of a result from an earlier sweep with another space. It gets a negative id."""
        number = -1 - len(self._priors)
        losses = tuple(prior["losses"] or ()) or None
        seen = Observation(number, prior["params"], losses, prior["step"], prior["cut_short"])
        seen.violations, seen.is_related = self._state.objective.violations(prior["metrics"]), True
        self._priors.append(Tell(seen))
        if self._calls is not None:
            self._calls.append(self._priors[-1])

    def _new_proposer(self, trials: int) -> Proposer:
        state = self._state
        proposer = Proposer(
            state.space,
            self._plan,
            self._searcher,
            state.header["seed"],
            where=self._where,
            objectives=len(state.objective.modes),
        )
        proposer.set_up(trials)
        proposer.pass_over(self._carried)
        return proposer

    def _replay(self, proposer: Proposer, calls: list[NewTrial | Tell]) -> bool:
        """Replay the calls, and return whether the proposer suggested the same trials again.

        It will not have, if `search` has been changed since. Under a scheduler, suggestions also
        depend on the trials that are left, and so on whatever ends the sweep.
        """
        plan_length = max(self._state.planned, self._plan.total)
        for call in calls:
            if isinstance(call, Tell):
                proposer.tell(*call)
                continue
            point = proposer.suggest(Ask(call["trial"], plan_length), computes=False).point
            if point is None or point.params != call["params"]:
                return False
        proposer.take_warnings()
        return True
