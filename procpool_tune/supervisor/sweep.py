"""Puts a sweep together, runs it, and takes it apart again."""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..backends.backend import Opener, prepared
from ..core.sweep import Sweep
from ..gpus.borrowing import gpus_for_import
from ..model import events, layout
from ..model.options import Resources
from ..model.records import StopReason
from ..model.state import SweepState
from ..script_state.capture.build_job import BuiltJob, build_job, build_program_job
from ..script_state.capture.bytecode import fingerprint, object_fingerprints
from ..script_state.job import JobOptions
from ..search.base import wants_progress
from ..space.describe import bound_arguments, find_undrawn, has_scipy_distribution
from ..store.files import SweepFiles
from ..store.journal import JournalWriter
from ..store.lock import Lock
from ..store.repair import FolderRepair
from ..system import file_io, tree
from ..system.file_io import standard_descriptors_filled
from ..views.base import View
from ..views.callbacks import CallbackView
from ..views.summary import learnt_text
from .console import NonBlockingConsole
from .control import ControlRequests, settings_text, surviving_overrides, with_settings
from .folder import (
    choose_folder,
    claimed,
    earlier_sweep,
    function_name,
    in_stored_order,
    new_header,
    open_sweep,
)
from .learn_from import PriorTrials
from .loop import Clock, Loop
from .run_options import RunOptions
from .signals import Signals, Watchdog

_VIEWS_NOTICE_SECONDS = 10.0
_VIEWS_AFTER_SIGNAL_SECONDS = 3.0


def run_sweep(request: RunOptions) -> tuple[SweepState, SweepFiles]:
    """Whatever can be refused is refused before a process starts or a record is written."""
    folder = choose_folder(request)
    with contextlib.ExitStack() as stack:
        stack.enter_context(standard_descriptors_filled())
        console = stack.enter_context(NonBlockingConsole())
        request = in_stored_order(request, folder)
        job, differences = _packed(request, console)
        stack.callback(os.close, job)
        lock = stack.enter_context(claimed(folder, request))
        if request.learn_from and not earlier_sweep(folder, request):
            stack.enter_context(_begun_with_earlier_work(request, folder))
            request = request._replace(resume=True)
        run = _Run(request, folder, lock, console)
        request, policy = run.request, request.policy
        trials = max(request.plan.total, policy.confirm_top * policy.confirm_seeds, 1)
        wanted = (request.resources, trials, policy.limits, lock.identity)
        open_backend, notices = stack.enter_context(prepared(request.backend, *wanted))
        run.run_to_end(open_backend, job, [*notices, *differences, *_doubts(request)])
        files = SweepFiles(folder)
        files.freeze((folder / layout.JOURNAL).stat().st_size)
    return run.state, files


@contextlib.contextmanager
def _begun_with_earlier_work(request: RunOptions, folder: Path) -> Iterator[None]:
    """From here on it is a sweep to resume, unless it is refused before it has run."""
    PriorTrials(request, new_header(request), _code(request).checksums).write(folder)
    size = (journal := folder / layout.JOURNAL).stat().st_size
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if journal.stat().st_size == size:
                journal.unlink()


class _Run:
    def __init__(
        self, request: RunOptions, folder: Path, lock: Lock, console: NonBlockingConsole
    ) -> None:
        self._asked = request
        self._folder = folder
        self._lock = lock
        self._console = console
        self._signals = Signals()
        self._clock = Clock()
        self._opened = open_sweep(request, folder, self._clock.now())
        self.state = state = self._opened.outbox.state
        state.settings = surviving_overrides(request, state.settings)
        self.request = with_settings(request, state.settings)
        if state.settings:
            console.say(
                f"Going on with {settings_text(state.settings)}, from `set`. That holds until the "
                "script passes another value than it did then."
            )
        if "learnt" in state.header and request.progress and not state.session:
            console.say(learnt_text(state.header["learnt"]))
        if self._opened.kept_bytes and not self.state.closed:
            # Before GPUs are looked at, since they may hold some.
            tree.kill_strays_of_sweep(lock.identity)

    def run_to_end(self, open_backend: Opener, job: int, notices: list[str]) -> None:
        request, folder, opened, signals = self.request, self._folder, self._opened, self._signals
        reconciled = FolderRepair(folder, self.state)
        sweep = Sweep(
            outbox=opened.outbox,
            schedulers=opened.schedulers,
            policy=request.policy,
            total=request.plan.total,
            searcher_learns=request.searcher is not None,
            searcher_watches=wants_progress(request.searcher),
            answer=opened.proposer.answer if opened.proposer.runs_inline else None,
            now=self._clock.now(),
            missing_checkpoints=reconciled.missing,
            boot=file_io.boot(),
            can_prefetch=request.backend is None and not request.schedulers,
        )
        new_events: list[events.Event] = [
            *map(events.Notice, notices + reconciled.notices),
            _code(request),
        ]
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
                control_requests=ControlRequests(self._asked, self.state, folder, backend),
                proposer=opened.proposer,
                pending_tells=opened.pending_tells,
                journal=journal,
                views=views,
                folder=folder,
                signals=signals,
                clock=self._clock,
                warn=self._console.warn,
            )
            loop.run(new_events, stack.enter_context(self._watchdog(loop)).beat)
        if signals.received:
            raise signals.exception()
        (folder / layout.STOP).unlink(missing_ok=True)

    def _watchdog(self, loop: Loop) -> Watchdog:
        def take_over() -> None:
            loop.close(StopReason.STOPPED_ON_REQUEST)
            self._lock.release_early()

        return Watchdog(
            signals=self._signals,
            schedulers=self._opened.schedulers,
            say=self._console.say,
            is_asked_to_stop=loop.is_asked_to_stop,
            take_over=take_over,
        )

    def _say_how_to_continue(self) -> None:
        if self._signals.received:
            how = f"run again with path={str(self._folder)!r}, resume=True"
            self._console.say(f"Stopped. To continue, {how}.")

    @contextlib.contextmanager
    def _views(self) -> Iterator[list[View]]:
        request, views = self.request, list[View]()
        try:
            if request.progress:
                from ..views.progress import ProgressView

                views.append(ProgressView(self._folder, self.state))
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
                    self._console.warn(problem)

    def _wait_for(self, view: View) -> None:
        began, announced = time.monotonic(), False
        while not view.wait(0.1):
            waited = time.monotonic() - began
            if self._signals.received and waited > _VIEWS_AFTER_SIGNAL_SECONDS:
                return view.abandon()
            if waited > _VIEWS_NOTICE_SECONDS and not announced:
                announced = True
                self._console.say(f"The sweep is saved. Waiting for {view.name} to catch up.")


def _packed(request: RunOptions, console: NonBlockingConsole) -> BuiltJob:
    parts = request.fn, request.space.objects, _options(request)
    for_other_machines = request.backend is not None
    if request.program:
        return BuiltJob(build_program_job(*parts, for_other_machines), request.program.doubts)
    # On Ray the trials' GPUs are elsewhere, so the import takes its turn on one of this machine's.
    asked = Resources(take_turns=True) if for_other_machines else request.resources
    return build_job(
        *parts,
        rerun_script=request.rerun_script,
        for_other_machines=for_other_machines,
        say=console.say,
        borrow_gpus=partial(gpus_for_import, asked, function_name(request.fn), console.say),
    )


def _options(request: RunOptions) -> JobOptions:
    return JobOptions(
        space=request.space.description,
        limits=request.policy.limits,
        objectives=tuple(request.metrics),
        start_method=None if request.program else multiprocessing.get_start_method(allow_none=True),
        warm_start=request.warm_start,
        reuse=request.policy.reuse,
        is_program=request.program is not None,
    )


def _code(request: RunOptions) -> events.CodeChecksums:
    if request.program:
        return events.CodeChecksums({"the command": request.program.fingerprint})
    objects = [value for _, value in request.space.objects_in_order()]
    name = f"the function {function_name(request.fn)}"
    return events.CodeChecksums({name: fingerprint(request.fn), **object_fingerprints(objects)})


def _doubts(request: RunOptions) -> list[str]:
    """Distributions that reach trials undrawn, but may be meant to."""
    names = [
        name for name, value in request.space.objects_in_order() if has_scipy_distribution(value)
    ]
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
