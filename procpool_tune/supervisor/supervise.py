"""Puts a sweep together, runs it, and takes it apart again."""

import contextlib
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from ..backends.choosing import prepared
from ..model import events as m
from ..model import layout
from ..model.errors import SweepWarning
from ..model.state import SweepState
from ..model.status import FINISHED
from ..search.proposer import Proposer
from ..search.randomness import mix
from ..shipping.fingerprint import fingerprint, object_fingerprints
from ..shipping.packing import pack
from ..slot.job import JobOptions
from ..space.space import Point
from ..space.values import has_label
from ..store.files import SweepFiles
from ..store.journal import JournalWriter
from ..sweep.core import Sweep
from ..sweep.scheduling import SchedulerGroup
from ..views.base import View
from ..views.callbacks import CallbackView
from ..views.text import inert
from .folder import choose_folder, claimed, earlier_sweep, function_name, new_header
from .loop import Clock, Loop
from .request import Request
from .signals import Signals
from .watchdog import Watchdog

_VIEWS_NOTICE_SECONDS = 10.0
_VIEWS_AFTER_SIGNAL_SECONDS = 3.0


def supervise(request: Request) -> tuple[SweepState, SweepFiles]:
    """Whatever can be refused is refused before a process starts or a record is written."""
    folder = choose_folder(request)
    with contextlib.ExitStack() as stack:
        job, differences = pack(
            request.fn,
            request.space.objects,
            _options(request),
            rerun_script=request.rerun_script,
            for_other_machines=request.backend is not None,
            say=_say,
        )
        stack.callback(os.close, job)
        stack.enter_context(claimed(folder))
        files = SweepFiles(folder)
        state, schedulers, proposer, kept_bytes = _open(request, files)
        wanted = (request.resources, request.plan.total, request.policy.limits)
        open_backend, notices = stack.enter_context(prepared(request.backend, *wanted))
        name = f"the function {function_name(request.fn)}"
        events: list[m.Event] = [
            *map(m.Notice, [*notices, *differences]),
            m.Imported(
                {name: fingerprint(request.fn), **object_fingerprints(request.space.objects)}
            ),
        ]
        clock = Clock()
        sweep = Sweep(
            state=state,
            schedulers=schedulers,
            policy=request.policy,
            total=request.plan.total,
            searcher_learns=request.searcher is not None,
            propose=proposer.propose if proposer.is_quick else None,
            now=clock.now(),
        )
        signals = Signals()
        stack.callback(_say_how_to_continue, signals, folder)
        with signals, contextlib.closing(JournalWriter(folder, kept_bytes)) as journal:
            if not kept_bytes:
                journal.write([state.header])
            with _views(request, state, folder, kept_bytes, signals, clock) as views:
                loop = Loop(
                    sweep=sweep,
                    backend=open_backend(job, folder),
                    proposer=proposer,
                    journal=journal,
                    views=views,
                    folder=folder,
                    signals=signals,
                    clock=clock,
                    warn=warn,
                )
                with Watchdog(signals, _say) as watchdog:
                    loop.run(events, watchdog.beat)
        if signals.received:
            raise signals.exception()
        (folder / layout.STOP).unlink(missing_ok=True)
        files.freeze((folder / layout.JOURNAL).stat().st_size)
    return state, files


def warn(text: str) -> None:
    # Attributed to the library as a whole: the line in here that raised it would tell nobody much.
    warnings.warn_explicit(inert(text), SweepWarning, "procpool_tune", 0, module="procpool_tune")


def _say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(text, file=sys.stderr, flush=True)


def _say_how_to_continue(signals: Signals, folder: Path) -> None:
    if signals.received:
        _say(f"Stopped. To continue, run again with path={str(folder)!r}, resume=True.")


def _options(request: Request) -> JobOptions:
    return JobOptions(
        space=request.space.description,
        limits=request.policy.limits,
        objectives=tuple(request.metrics),
        start_method=multiprocessing.get_start_method(allow_none=True),
        preload=request.preload,
    )


def _open(request: Request, files: SweepFiles) -> tuple[SweepState, SchedulerGroup, Proposer, int]:
    """The sweep as it stands, and how many bytes of its journal hold whole records."""
    reader = earlier_sweep(files.path, request)
    state = SweepState(reader.header if reader else new_header(request), request.space)
    schedulers = SchedulerGroup(request.schedulers, state, files, request.plan.total)
    if reader is not None:
        reader.catch_up(state, schedulers.replay if request.schedulers else None)
    seed = state.header["seed"]
    if request.searcher is not None:
        # With the seed it had at first, a resumed searcher would make its first draws again.
        request.searcher.setup(
            request.space, len(request.modes), mix(seed, len(state.trials)) >> 33
        )
    proposer = Proposer(request.space, request.plan, request.searcher, seed)
    proposer.remember(state.trials)
    for trial in state.trials:
        if trial.status not in FINISHED and has_label(trial.given):
            # The journal has only labels for these, so they are computed again.
            given = request.plan.settled(trial.id)[1].given | {
                k: v for k, v in trial.point.given.items() if not has_label(trial.given[k])
            }
            state.keep_objects(trial.id, proposer.complete(trial.id, Point(trial.params, given)))
    return state, schedulers, proposer, reader.offset if reader else 0


@contextlib.contextmanager
def _views(
    request: Request, state: SweepState, folder: Path, seen: int, signals: Signals, clock: Clock
) -> Iterator[list[View]]:
    views: list[View] = []
    try:
        if request.progress:
            from ..views.progress import Progress

            views.append(Progress(folder, state))
        if request.tensorboard:
            from ..views.tensorboard import TensorBoard

            views.append(TensorBoard(folder))
        views += (
            CallbackView(
                callback=callback,
                folder=folder,
                space=request.space,
                past_bytes=seen,
                results=request.results,
            )
            for callback in request.callbacks
        )
        yield views
    finally:
        for view in views:
            view.finish(state, clock.now())
        for view in views:
            _wait_for(view, signals)
        for view in views:
            for problem in view.take_problems():
                warn(problem)


def _wait_for(view: View, signals: Signals) -> None:
    began, announced = time.monotonic(), False
    while not view.wait(0.1):
        waited = time.monotonic() - began
        if signals.received and waited > _VIEWS_AFTER_SIGNAL_SECONDS:
            return view.abandon()
        if waited > _VIEWS_NOTICE_SECONDS and not announced:
            announced = True
            _say(f"The sweep is saved. Waiting for {view.name} to catch up.")
