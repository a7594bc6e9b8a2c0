"""Puts a sweep together, runs it, and takes it apart again."""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..backends.choosing import Opener, prepared
from ..gpus.borrowing import gpus_for_import
from ..model import events as m
from ..model import layout
from ..model.options import Resources
from ..model.records import Ending
from ..model.state import SweepState
from ..search.progress import wants_progress
from ..shipping.fingerprint import fingerprint, object_fingerprints
from ..shipping.packing import Packed, pack, pack_alone
from ..slot.job import JobOptions
from ..space.undrawn import bound_arguments, find_undrawn, holds_scipy_s
from ..store.files import SweepFiles
from ..store.journal import JournalWriter
from ..store.lock import Lock
from ..store.reconciling import Reconciled
from ..sweep.core import Sweep
from ..system import disk, tree
from ..system.streams import standard_descriptors_filled
from ..views.base import View
from ..views.callbacks import CallbackView
from ..views.summary import learnt_text
from .desk import Desk, settings_text, still_in_force, with_settings
from .folder import (
    choose_folder,
    claimed,
    earlier_sweep,
    function_name,
    in_stored_order,
    new_header,
)
from .learning import EarlierWork
from .loop import Clock, Loop
from .messenger import Messenger
from .opening import open_sweep
from .request import Request
from .signals import Signals
from .watchdog import Watchdog

_VIEWS_NOTICE_SECONDS = 10.0
_VIEWS_AFTER_SIGNAL_SECONDS = 3.0


def supervise(request: Request) -> tuple[SweepState, SweepFiles]:
    """Whatever can be refused is refused before a process starts or a record is written."""
    folder = choose_folder(request)
    with contextlib.ExitStack() as stack:
        stack.enter_context(standard_descriptors_filled())
        messenger = stack.enter_context(Messenger())
        request = in_stored_order(request, folder)
        job, differences = _packed(request, messenger)
        stack.callback(os.close, job)
        lock = stack.enter_context(claimed(folder, request))
        if request.learn_from and not earlier_sweep(folder, request):
            stack.enter_context(_begun_with_earlier_work(request, folder))
            request = request._replace(resume=True)
        run = _Run(request, folder, lock, messenger)
        request, policy = run.request, request.policy
        trials = max(request.plan.total, policy.confirm_top * policy.confirm_seeds, 1)
        wanted = (request.resources, trials, policy.limits, lock.identity)
        open_backend, notices = stack.enter_context(prepared(request.backend, *wanted))
        run.until_over(open_backend, job, [*notices, *differences, *_doubts(request)])
        files = SweepFiles(folder)
        files.freeze((folder / layout.JOURNAL).stat().st_size)
    return run.state, files


@contextlib.contextmanager
def _begun_with_earlier_work(request: Request, folder: Path) -> Iterator[None]:
    """From here on it is a sweep to resume, unless it is refused before it has run."""
    EarlierWork(request, new_header(request), _code(request).digests).write(folder)
    size = (journal := folder / layout.JOURNAL).stat().st_size
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if journal.stat().st_size == size:
                journal.unlink()


class _Run:
    def __init__(self, request: Request, folder: Path, lock: Lock, messenger: Messenger) -> None:
        self._asked = request
        self._folder = folder
        self._lock = lock
        self._messenger = messenger
        self._signals = Signals()
        self._clock = Clock()
        self._opened = open_sweep(request, folder, self._clock.now())
        self.state = state = self._opened.outbox.state
        state.settings = still_in_force(request, state.settings)
        self.request = with_settings(request, state.settings)
        if state.settings:
            messenger.say(
                f"Going on with {settings_text(state.settings)}, from `set`. That holds until the "
                "script passes another value than it did then."
            )
        if "learnt" in state.header and request.progress and not state.session:
            messenger.say(learnt_text(state.header["learnt"]))
        if self._opened.kept_bytes and not self.state.closed:
            # Before GPUs are looked at, since they may hold some.
            tree.kill_strays_of_sweep(lock.identity)

    def until_over(self, open_backend: Opener, job: int, notices: list[str]) -> None:
        request, folder, opened, signals = self.request, self._folder, self._opened, self._signals
        reconciled = Reconciled(folder, self.state)
        sweep = Sweep(
            outbox=opened.outbox,
            schedulers=opened.schedulers,
            policy=request.policy,
            total=request.plan.total,
            searcher_learns=request.searcher is not None,
            searcher_watches=wants_progress(request.searcher),
            answer=opened.proposer.answer if opened.proposer.is_quick else None,
            now=self._clock.now(),
            missing_checkpoints=reconciled.missing,
            boot=disk.boot(),
            can_stand_by=request.backend is None and not request.schedulers,
        )
        events: list[m.Event] = [*map(m.Notice, notices + reconciled.notices), _code(request)]
        with contextlib.ExitStack() as stack:
            stack.callback(self._say_how_to_continue)
            stack.enter_context(signals)
            journal = JournalWriter(folder, opened.kept_bytes)
            stack.callback(journal.close)
            if not opened.kept_bytes:
                journal.write([self.state.header])
            views = stack.enter_context(self._views())
            backend = open_backend(job, folder, self.state.header["name"])
            loop = Loop(
                sweep=sweep,
                backend=backend,
                desk=Desk(self._asked, self.state, folder, backend),
                proposer=opened.proposer,
                untold=opened.untold,
                journal=journal,
                views=views,
                folder=folder,
                signals=signals,
                clock=self._clock,
                warn=self._messenger.warn,
            )
            loop.run(events, stack.enter_context(self._watchdog(loop)).beat)
        if signals.received:
            raise signals.exception()
        (folder / layout.STOP).unlink(missing_ok=True)

    def _watchdog(self, loop: Loop) -> Watchdog:
        def take_over() -> None:
            loop.close(Ending.STOPPED_ON_REQUEST)
            self._lock.release_early()

        return Watchdog(
            signals=self._signals,
            schedulers=self._opened.schedulers,
            say=self._messenger.say,
            is_asked_to_stop=loop.is_asked_to_stop,
            take_over=take_over,
        )

    def _say_how_to_continue(self) -> None:
        if self._signals.received:
            how = f"run again with path={str(self._folder)!r}, resume=True"
            self._messenger.say(f"Stopped. To continue, {how}.")

    @contextlib.contextmanager
    def _views(self) -> Iterator[list[View]]:
        request, views = self.request, list[View]()
        try:
            if request.progress:
                from ..views.progress import Progress

                views.append(Progress(self._folder, self.state))
            if request.tensorboard:
                from ..views.tensorboard import TensorBoard

                views.append(TensorBoard(self._folder))
            views += (
                CallbackView(
                    callback=callback,
                    folder=self._folder,
                    space=request.space,
                    past_bytes=self._opened.kept_bytes,
                    results=request.results,
                )
                for callback in request.callbacks
            )
            yield views
        finally:
            for view in views:
                view.finish(self.state, self._clock.now())
            for view in views:
                self._wait_for(view)
            for view in views:
                for problem in view.take_problems():
                    self._messenger.warn(problem)

    def _wait_for(self, view: View) -> None:
        began, announced = time.monotonic(), False
        while not view.wait(0.1):
            waited = time.monotonic() - began
            if self._signals.received and waited > _VIEWS_AFTER_SIGNAL_SECONDS:
                return view.abandon()
            if waited > _VIEWS_NOTICE_SECONDS and not announced:
                announced = True
                self._messenger.say(f"The sweep is saved. Waiting for {view.name} to catch up.")


def _packed(request: Request, messenger: Messenger) -> Packed:
    parts = request.fn, request.space.objects, _options(request)
    for_other_machines = request.backend is not None
    if request.program:
        return Packed(pack_alone(*parts, for_other_machines), request.program.doubts)
    # On Ray the trials' GPUs are elsewhere, so the import takes its turn on one of this machine's.
    asked = Resources(take_turns=True) if for_other_machines else request.resources
    return pack(
        *parts,
        rerun_script=request.rerun_script,
        for_other_machines=for_other_machines,
        say=messenger.say,
        borrow_gpus=partial(gpus_for_import, asked, function_name(request.fn), messenger.say),
    )


def _options(request: Request) -> JobOptions:
    return JobOptions(
        space=request.space.description,
        limits=request.policy.limits,
        objectives=tuple(request.metrics),
        start_method=None if request.program else multiprocessing.get_start_method(allow_none=True),
        warm_start=request.warm_start,
        reuse=request.policy.reuse,
        is_program=request.program is not None,
    )


def _code(request: Request) -> m.Imported:
    if request.program:
        return m.Imported({"the command": request.program.fingerprint})
    objects = [value for _, value in request.space.objects_in_order()]
    name = f"the function {function_name(request.fn)}"
    return m.Imported({name: fingerprint(request.fn), **object_fingerprints(objects)})


def _doubts(request: Request) -> list[str]:
    """Distributions that reach trials undrawn, but may be meant to."""
    names = [name for name, value in request.space.objects_in_order() if holds_scipy_s(value)]
    doubts = [
        f"space: {name!r} is one of SciPy's distributions, which trials get as it is; to draw from "
        "it, write sample_from(lambda: distribution.rvs()), or use loguniform and its kin"
        for name in names[:3]
    ]
    return doubts + [
        f"trials get the distribution in fn's argument {name} as it is; to draw from it, move it "
        "to the space"
        for name, value in bound_arguments(request.fn)
        if find_undrawn(value) is not None
    ]
