"""Collects the core's output: records for the journal, and actions for the supervisor.

A resumed sweep knows only what its journal says. The core therefore changes `SweepState` by making
a record, which is applied at once and written later, so that replaying the journal gives the same
state. The one exception, `add_halt`, changes a record and the state together.
"""

import contextlib
from collections.abc import Iterator, Sequence

from ..model.actions import Action, Warn
from ..model.records import End, EndDetails, Record, Report, Resume, Start, StopDecision
from ..model.state import SweepState
from ..model.status import TRANSITIONS, Status
from ..model.trial_state import TrialState


class Outbox:
    """The records and actions that the core has made since the last `take`, and the time."""

    def __init__(self, state: SweepState) -> None:
        self.state = state
        self.now = 0.0
        self._records: list[Record] = []
        self._actions: list[Action] = []
        self._warned: set[str] = set()

    @property
    def unwritten(self) -> Sequence[Record]:
        """The records that have been applied to the state, and are not yet in the journal."""
        return self._records

    def advance_to(self, now: float) -> None:
        self.now = now

    def record(self, record: Record) -> None:
        """Stamp a record with the time, apply it to the state, and keep it for the journal."""
        record["time"] = self.now
        self.state.apply(record)
        self._records.append(record)

    def transition(self, trial: TrialState, record: Start | End | Resume) -> None:
        """Make a record that changes a trial's status, and check the change against the table."""
        before = trial.status
        self.record(record)
        assert trial.status in TRANSITIONS[before], (
            f"a trial cannot go from {before} to {trial.status}"
        )

    def record_end(
        self, trial: TrialState, status: Status, seconds: float, details: EndDetails
    ) -> None:
        record: End = {"event": "end", "trial": trial.id, "status": status, "duration": seconds}
        self.transition(trial, {**record, **details})

    def add_halt(self, report: Report, halt: StopDecision) -> None:
        """Add the decision to stop to an unwritten report, so that no crash can part the two."""
        report["halt"] = self.state.trials[report["trial"]].halt = halt

    def drop_unwritten_checkpoint(self, report: Report) -> None:
        """Take the checkpoint out of an unwritten report, so that its step is done again."""
        path, _ = report.pop("checkpoint")
        self.record({"event": "drop", "trial": report["trial"], "path": path})

    @contextlib.contextmanager
    def all_or_none(self) -> Iterator[None]:
        """Group the records made in the block, so that a resume uses them only if all exist."""
        first = len(self._records)
        yield
        for record in self._records[first:-1]:
            record["more"] = True

    def act(self, action: Action) -> None:
        self._actions.append(action)

    def warn(self, text: str, topic: str | None = None) -> None:
        """Warn the user, unless there has been a warning on that topic, or with that text."""
        if (topic or text) not in self._warned:
            self._warned.add(topic or text)
            self.record({"event": "warning", "text": text})
            self.act(Warn(text))

    def answer(self, request: str, done: bool, text: str) -> None:
        """Record the answer to a control request. Its sender reads it from the journal."""
        self.record({"event": "request", "id": request, "done": done, "text": text})

    def take(self) -> tuple[list[Record], list[Action]]:
        """Empty the outbox. Every record must be written before any action is carried out."""
        taken = self._records, self._actions
        self._records, self._actions = [], []
        return taken


def halt_details(halt: StopDecision | None) -> EndDetails:
    """Return what an `end` record says of the decision that its trial was stopped for."""
    if halt is StopDecision.STOP:
        return {"cut_short": True}
    return {"ends_sweep": True} if halt is StopDecision.END_SWEEP else {}
