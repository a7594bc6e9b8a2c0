"""Sets a sweep up, runs it, and takes it apart again.

The steps come in an order that keeps two promises. Whatever can be refused (a function that cannot
be sent, a folder that is in use, GPUs that do not exist) is refused before a worker starts or a
record is written. And whatever was set up is registered on an exit stack at once, so that an error
or a signal at any point leaves the caller as it was found.
"""

import contextlib
import dataclasses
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
from ..model.spelling import spelled
from ..options import RunOptions
from ..results import Results
from ..script_state.capture.build_job import BuiltJob, build_job, build_program_job
from ..script_state.capture.bytecode import fingerprint, may_return, object_fingerprints
from ..script_state.capture.used_values import used_values
from ..script_state.job import JobOptions
from ..search.base import InteractiveSearcher, wants_progress
from ..space.describe import bound_arguments, find_undrawn, has_scipy_distribution
from ..store.checkpoint_files import repair_folder
from ..store.files import SweepFiles
from ..store.journal import JournalWriter
from ..store.lock import Lock
from ..system import file_io, tree
from ..system.file_io import standard_descriptors_filled
from ..views.base import View
from ..views.callbacks import CallbackView
from ..views.summary import learnt_text, resume_command
from .console import NonBlockingConsole
from .control import ControlRequests, surviving_overrides, survivors_text, with_overrides
from .folder import (
    choose_folder,
    claimed,
    earlier_sweep,
    function_name,
    in_stored_order,
    new_header,
    open_sweep,
)
from .learn_from import PriorTrials, sample_from_digests
from .loop import Clock, Loop
from .provenance import GitQuery, current_launch, provenance
from .signals import Signals
from .watchdog import Watchdog

_VIEWS_NOTICE_SECONDS = 10.0
_VIEWS_AFTER_SIGNAL_SECONDS = 3.0


def run_sweep(options: RunOptions) -> Results:
    folder = choose_folder(options)
    with contextlib.ExitStack() as stack:
        stack.enter_context(standard_descriptors_filled())
        console = stack.enter_context(NonBlockingConsole())
        options = in_stored_order(options, folder)
        job, job_warnings = _build_job(options, console)
        stack.callback(os.close, job)
        lock = stack.enter_context(claimed(folder, options))
        if options.learn_from and not earlier_sweep(folder, options):
            stack.enter_context(_journal_of_prior_trials(options, folder))
            options = dataclasses.replace(options, resume=True)
        run = _Run(options, folder, lock, console)
        options, policy = run.options, options.policy
        trials = max(options.plan.total, policy.confirm_top * policy.confirm_seeds, 1)
        wanted = (options.resources, trials, policy.limits, lock.identity)
        open_backend, notices = stack.enter_context(prepared(options.backend, *wanted))
        notices = [*notices, *job_warnings, *_undrawn_warnings(options), *_hints_warnings(options)]
        run.run_to_end(open_backend, job, notices)
        files = SweepFiles(folder)
        files.freeze((folder / layout.JOURNAL).stat().st_size)
    return Results(run.state, files)


@contextlib.contextmanager
def _journal_of_prior_trials(options: RunOptions, folder: Path) -> Iterator[None]:
    """Write the start of a journal for `learn_from`, so that the sweep can be resumed from it.

    If the sweep is then refused before it has written anything more, the journal is removed.
    """
    PriorTrials(options, new_header(options), _code_checksums(options).checksums).write(folder)
    size = (journal := folder / layout.JOURNAL).stat().st_size
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if journal.stat().st_size == size:
                journal.unlink()


class _Run:
    """One call of `run` on a folder whose lock is held. A resumed sweep has had several."""

    def __init__(
        self, options: RunOptions, folder: Path, lock: Lock, console: NonBlockingConsole
    ) -> None:
        self._script_options = options
        self._folder = folder
        self._lock = lock
        self._console = console
        self._signals = Signals()
        self._clock = Clock()
        self._initial = open_sweep(options, folder, self._clock.now())
        self.state = state = self._initial.outbox.state
        state.settings = surviving_overrides(options, state.settings, current_launch())
        self.options = with_overrides(options, state.settings)
        if state.settings:
            console.say(survivors_text(state.settings, current_launch()))
        if "learnt" in state.header and options.progress and not state.session:
            console.say(learnt_text(state.header["learnt"]))
        if self._initial.kept_bytes and not self.state.closed:
            # A killed run may have left processes. They go before the GPUs are planned, since
            # they may be holding memory there.
            tree.kill_strays_of_sweep(lock.identity)

    def run_to_end(self, open_backend: Opener, job: int, notices: list[str]) -> None:
        options, folder, initial, signals = self.options, self._folder, self._initial, self._signals
        repair = repair_folder(folder, self.state)
        sweep = Sweep(
            outbox=initial.outbox,
            schedulers=initial.schedulers,
            policy=options.policy,
            total=options.plan.total,
            searcher_learns=options.search is not None,
            searcher_watches=wants_progress(options.search),
            answer=initial.proposer.suggest if initial.proposer.runs_inline else None,
            now=self._clock.now(),
            missing_checkpoints=repair.missing,
            boot=file_io.boot(),
            can_prefetch=options.backend is None
            and not (options.schedulers or isinstance(options.search, InteractiveSearcher)),
        )
        initial.outbox.record(provenance(options))
        new_events: list[events.Event] = [
            *map(events.Notice, notices + repair.notices),
            _code_checksums(options),
        ]
        with contextlib.ExitStack() as stack:
            stack.callback(self._say_how_to_continue)
            stack.enter_context(signals)
            journal = JournalWriter(folder, initial.kept_bytes)
            stack.callback(journal.close)
            if not initial.kept_bytes:
                journal.write([self.state.header])
            git = stack.enter_context(contextlib.closing(GitQuery(initial.outbox)))
            views = stack.enter_context(self._views())
            backend = open_backend(job, folder, self.state.header["name"])
            loop = Loop(
                sweep=sweep,
                backend=backend,
                control_requests=ControlRequests(self._script_options, self.state, folder, backend),
                proposer=initial.proposer,
                pending_tells=initial.pending_tells,
                journal=journal,
                views=views,
                folder=folder,
                signals=signals,
                clock=self._clock,
                warn=self._console.warn,
                git=git,
            )
            loop.run(new_events, stack.enter_context(self._watchdog(loop)).heartbeat)
        if signals.received:
            raise signals.exception()
        (folder / layout.STOP).unlink(missing_ok=True)

    def _watchdog(self, loop: Loop) -> Watchdog:
        def close_sweep() -> None:
            loop.close(StopReason.STOPPED_ON_REQUEST)
            self._lock.release_early()

        return Watchdog(
            signals=self._signals,
            schedulers=self._initial.schedulers,
            say=self._console.say,
            is_asked_to_stop=loop.is_asked_to_stop,
            close_sweep=close_sweep,
        )

    def _say_how_to_continue(self) -> None:
        if self._signals.received and "tuner" not in self.state.header:
            again = f"again with {spelled(path=str(self._folder), resume=True)}"
            command = resume_command(self.state, self._folder)
            # The closing summary has given that command already.
            if not (command and self.options.progress):
                self._console.say(f"Stopped. To continue, run {command or again}.")

    @contextlib.contextmanager
    def _views(self) -> Iterator[list[View]]:
        options, views = self.options, list[View]()
        try:
            if options.progress:
                from ..views.progress import ProgressView

                views.append(ProgressView(self._folder, self.state))
            if options.tensorboard:
                from ..views.tensorboard import TensorBoard

                views.append(TensorBoard(self._folder))
            views += (
                CallbackView(
                    callback=callback,
                    folder=self._folder,
                    space=options.space,
                    past_bytes=self._initial.kept_bytes,
                    results=Results,
                )
                for callback in options.callbacks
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
        """Wait for a view, such as a slow callback, to finish. A signal cuts the wait short."""
        began, announced = time.monotonic(), False
        while not view.wait(0.1):
            waited = time.monotonic() - began
            if self._signals.received and waited > _VIEWS_AFTER_SIGNAL_SECONDS:
                return view.abandon()
            if waited > _VIEWS_NOTICE_SECONDS and not announced:
                announced = True
                self._console.say(f"The sweep is saved. Waiting for {view.name} to catch up.")


def _build_job(options: RunOptions, console: NonBlockingConsole) -> BuiltJob:
    parts = options.fn, options.space.objects, _job_options(options)
    for_other_machines = options.backend is not None
    if options.program:
        return BuiltJob(build_program_job(*parts, for_other_machines), options.program.warnings)
    # On Ray the trials' GPUs are elsewhere, so the import takes its turn on one of this machine's.
    asked = Resources(take_turns=True) if for_other_machines else options.resources
    return build_job(
        *parts,
        rerun_script=options.rerun_script,
        for_other_machines=for_other_machines,
        say=console.say,
        borrow_gpus=partial(gpus_for_import, asked, function_name(options.fn), console.say),
    )


def _job_options(options: RunOptions) -> JobOptions:
    return JobOptions(
        space=options.space.description,
        limits=options.policy.limits,
        objectives=tuple(options.metric),
        start_method=None if options.program else multiprocessing.get_start_method(allow_none=True),
        warm_start=options.warm_start,
        reuse=options.policy.reuse,
        is_program=options.program is not None,
        step_by=options.step_by,
        may_return=may_return(options.fn),
    )


def _code_checksums(options: RunOptions) -> events.CodeChecksums:
    """Return digests of the code and the values that trials use, for a resume to compare."""
    drawing = sample_from_digests(options.space)
    if options.program:
        return events.CodeChecksums({"the command": options.program.fingerprint, **drawing})
    objects = [value for _, value in options.space.objects_in_order()]
    inner = options.fn.func if isinstance(options.fn, partial) else options.fn
    if str(getattr(inner, "__module__", "")).startswith("procpool_tune.integrations."):
        # An integration's own function changes with our releases, and not with the user's edits.
        return events.CodeChecksums(object_fingerprints(objects))
    name = f"the function {function_name(options.fn)}"
    code = {name: fingerprint(options.fn), **object_fingerprints(objects), **drawing}
    return events.CodeChecksums(code | used_values(options.fn))


def _hints_warnings(options: RunOptions) -> list[str]:
    if options.search is None and any(sweep.is_hints for sweep in options.learn_from):
        return [f"Hints cannot guide random search; pass {spelled(search='auto')}"]
    return []


def _undrawn_warnings(options: RunOptions) -> list[str]:
    """Warn of distributions that trials get undrawn. That may be meant, so it is allowed."""
    names = [
        name for name, value in options.space.objects_in_order() if has_scipy_distribution(value)
    ]
    warnings = [
        f"space: {name!r} is one of SciPy's distributions, which trials get as it is; to draw "
        "from it, write sample_from(lambda: distribution.rvs()), or use one of procpool_tune's, "
        "such as loguniform"
        for name in names[:3]
    ]
    return warnings + [
        f"trials get the distribution in fn's argument {name} as it is; to draw from it, move it "
        "to the space"
        for name, value in bound_arguments(options.fn)
        if find_undrawn(value) is not None
    ]
