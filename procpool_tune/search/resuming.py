"""Brings a searcher to where a stored sweep left it."""

from ..model.actions import Ask, Tell
from ..model.objective import Observation
from ..model.records import NewTrial, PriorObservation, Record
from ..model.state import SweepState
from ..model.status import FINISHED
from ..space.space import Params
from .base import IntermediateResults, Repeatable, Searcher, observe, wants_progress
from .plan import Plan
from .proposer import Proposer, Where

MOST_REPEATED = 1_000


class SearchHistory:
    """With one worker, the journal shows the order in which the searcher was asked and told."""

    def __init__(
        self, state: SweepState, plan: Plan, searcher: Searcher | None, where: Where | None = None
    ) -> None:
        self._state = state
        self._plan = plan
        self._searcher = searcher
        self._where = where
        self._steps: list[NewTrial | Tell] | None = None
        if isinstance(searcher, Repeatable):
            self._steps = []
        self._progress = IntermediateResults(state.objective) if wants_progress(searcher) else None
        self._glimpses: list[Tell] = []
        self._lessons: list[Tell] = []
        self._carried: list[Params] = []

    def take(self, record: Record) -> None:
        """After it has been applied."""
        if self._progress and record["event"] == "report":
            self._take_report(self._progress, record["trial"])
        elif record["event"] == "trial" and "origin" in record:
            return None if "confirms" in record else self._carried.append(record["params"])
        elif record["event"] == "lesson" and self._searcher:
            self._take_lesson(record)
        elif record["event"] == "rerun":
            again, self._steps = set(record["trials"]), None
            self._glimpses = [g for g in self._glimpses if g.observation.trial_id not in again]
        if self._steps is None:
            return
        if record["event"] == "trial":
            self._steps = None if "added" in record else self._steps
            if self._steps is not None and "confirms" not in record:
                self._steps.append(record)
        elif record["event"] == "end":
            trial = self._state.trials[record["trial"]]
            if trial.status in FINISHED and trial.confirms is None:
                self._steps.append(Tell(observe(trial, self._state.objective)))
        elif record["event"] == "start" and (record["slot"] or record["trial"] >= MOST_REPEATED):
            self._steps = None

    def resumed(self) -> tuple[Proposer, list[Tell]]:
        """A proposer, and what it must be told before it is asked anything."""
        state = self._state
        if self._steps is not None and self._repeats(proposer := self._new(0), self._steps):
            return proposer, []
        proposer = self._new(len(state.trials))
        proposer.remember(state.trials)
        finished = (t for t in state.trials if self._searcher and t.status in FINISHED)
        ends = [Tell(observe(t, state.objective)) for t in finished if t.confirms is None]
        return proposer, self._lessons + self._glimpses + ends

    def _take_report(self, progress: IntermediateResults, trial_id: int) -> None:
        if observation := progress.reported(self._state.trials[trial_id]):
            self._glimpses.append(Tell(observation, is_running=True))
            if self._steps is not None:
                self._steps.append(self._glimpses[-1])

    def _take_lesson(self, lesson: PriorObservation) -> None:
        number = -1 - len(self._lessons)
        losses = tuple(lesson["losses"] or ()) or None
        seen = Observation(number, lesson["params"], losses, lesson["step"], lesson["cut_short"])
        seen.violations, seen.is_related = self._state.objective.violations(lesson["metrics"]), True
        self._lessons.append(Tell(seen))
        if self._steps is not None:
            self._steps.append(self._lessons[-1])

    def _new(self, trials: int) -> Proposer:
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

    def _repeats(self, proposer: Proposer, steps: list[NewTrial | Tell]) -> bool:
        """Whether it suggests every trial again. It will not if `search` has been changed."""
        for step in steps:
            if isinstance(step, Tell):
                proposer.tell(*step)
                continue
            point = proposer.answer(Ask(step["trial"], self._state.planned), computes=False).point
            if point is None or point.params != step["params"]:
                return False
        proposer.take_warnings()
        return True
