"""The sweep as it stands before its first step: new, or as its journal leaves it."""

from pathlib import Path
from typing import NamedTuple

from ..model.orders import Tell
from ..model.records import Record, Rerun
from ..model.rerunning import to_rerun
from ..model.state import SweepState
from ..model.status import FINISHED
from ..search.proposer import Proposer
from ..search.resuming import SearchHistory
from ..space.space import Point
from ..space.values import has_label
from ..store.files import SweepFiles
from ..store.reader import JournalReader
from ..sweep.outbox import Outbox
from ..sweep.recovery import Hindsight
from ..sweep.scheduling import SchedulerGroup
from .folder import earlier_sweep, new_header
from .request import Request


class Opened(NamedTuple):
    outbox: Outbox
    schedulers: SchedulerGroup
    proposer: Proposer
    untold: list[Tell]
    kept_bytes: int
    """How much of the journal stands. None of it does for a new sweep."""


def open_sweep(request: Request, folder: Path, now: float) -> Opened:
    reader = earlier_sweep(folder, request)
    state = SweepState(reader.header if reader else new_header(request), request.space)
    files = SweepFiles(folder, reader)
    carried = state.header["learnt"]["carried"] if "learnt" in state.header else 0
    schedulers = SchedulerGroup(request.schedulers, state, files, carried + request.plan.total)
    history = SearchHistory(state, request.plan, request.searcher, request.where)
    if reader is not None and request.schedulers:
        hindsight = JournalReader(folder).feed(Hindsight)

        def replay(record: Record) -> None:
            history.take(record)
            schedulers.replay(record, hindsight)

        reader.catch_up(state, replay, most=hindsight.whole)
    elif reader is not None:
        reader.catch_up(state, history.take)
    (outbox := Outbox(state)).advance_to(now)
    if trial_ids := to_rerun(state, request.rerun):
        rerun = Rerun(event="rerun", trials=trial_ids)
        outbox.record(rerun)
        history.take(rerun)
        schedulers.start_over()
    proposer, untold = history.resumed()
    _compute_objects_again(request, state, proposer)
    files.keep_up_with(outbox)
    return Opened(outbox, schedulers, proposer, untold, reader.offset if reader else 0)


def _compute_objects_again(request: Request, state: SweepState, proposer: Proposer) -> None:
    """The journal has only labels for them."""
    for trial in state.trials:
        may_run = trial.status not in FINISHED or request.policy.confirm_top
        if may_run and has_label(trial.given):
            source = trial if trial.confirms is None else state.trials[trial.confirms]
            draw, settled = request.plan.settled(
                source.id if source.place is None else source.place
            )
            given = settled.given | {
                k: v for k, v in trial.point.given.items() if not has_label(trial.given[k])
            }
            state.keep_objects(
                trial, proposer.complete(draw, Point(trial.params, given), trial.tries)
            )
