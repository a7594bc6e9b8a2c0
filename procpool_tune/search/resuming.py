"""Brings a searcher to where a stored sweep left it."""

from ..model.events import Tell
from ..model.records import NewTrial, Record
from ..model.state import SweepState
from ..model.status import FINISHED
from .base import Repeatable, Searcher, observe
from .plan import Plan
from .progress import Progress, wants_progress
from .proposer import Proposer
from .randomness import mix

MOST_REPEATED = 1_000


class SearchHistory:
    """With one worker, the journal shows the order in which the searcher was asked and told."""

    def __init__(self, state: SweepState, plan: Plan, searcher: Searcher | None) -> None:
        self._state = state
        self._plan = plan
        self._searcher = searcher
        self._steps: list[NewTrial | Tell] | None = None
        if isinstance(searcher, Repeatable):
            self._steps = []
        self._progress = Progress(state.objective) if wants_progress(searcher) else None
        self._glimpses: list[Tell] = []

    def take(self, record: Record) -> None:
        """After it has been applied."""
        if self._progress and record["event"] == "report":
            self._take_report(self._progress, record["trial"])
        if self._steps is None:
            return
        if record["event"] == "trial":
            self._steps.append(record)
        elif record["event"] == "end":
            if (trial := self._state.trials[record["trial"]]).status in FINISHED:
                self._steps.append(Tell(observe(trial, self._state.objective)))
        elif record["event"] == "start" and (record["slot"] or record["trial"] >= MOST_REPEATED):
            self._steps = None

    def resumed(self) -> tuple[Proposer, list[Tell]]:
        """A proposer, and what it must be told before it is asked anything."""
        state = self._state
        if self._steps is not None and self._repeats(proposer := self._new(0), self._steps):
            return proposer, []
        # With the seed it had at first, it would make its first draws again.
        proposer = self._new(len(state.trials))
        proposer.remember(state.trials)
        finished = (t for t in state.trials if self._searcher and t.status in FINISHED)
        return proposer, self._glimpses + [Tell(observe(t, state.objective)) for t in finished]

    def _take_report(self, progress: Progress, trial_id: int) -> None:
        if observation := progress.reported(self._state.trials[trial_id]):
            self._glimpses.append(Tell(observation, is_running=True))
            if self._steps is not None:
                self._steps.append(self._glimpses[-1])

    def _new(self, trials: int) -> Proposer:
        space, seed = self._state.space, self._state.header["seed"]
        if self._searcher is not None:
            self._searcher.setup(space, len(self._state.objective.modes), mix(seed, trials) >> 33)
        return Proposer(space, self._plan, self._searcher, seed)

    def _repeats(self, proposer: Proposer, steps: list[NewTrial | Tell]) -> bool:
        """Whether it suggests every trial again. It will not if `search` has been changed."""
        for step in steps:
            if isinstance(step, Tell):
                proposer.tell(*step)
            elif (point := proposer.suggest(step["trial"])) is None or point[0] != step["params"]:
                return False
        proposer.take_warnings()
        return True
