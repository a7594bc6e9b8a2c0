"""A worker: runs a trial on its main thread, and then exits or resets itself for another.

By default a worker runs one trial. A fork is slow to touch memory, since each page that it writes
is first copied. So `prepare` does all that can be done in advance, a template calls it once, and
`serve` does as little as it can.
"""

import contextlib
import gc
import multiprocessing
import os
import pickle
import select
import signal
import sys
import threading
import time
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from .. import limits
from ..model import events
from ..model.causes import CAUSES, Cause
from ..model.errors import ProgramFailed, StopTrial
from ..model.metrics import RETURNED
from ..model.options import Reuse, StartMode
from ..model.status import JOB_SIGNALS, Status
from ..script_state import seeding
from ..script_state.import_watch import ImportWatch
from ..script_state.job import Job
from ..script_state.load import rebuilding
from ..script_state.load.loader import Loaded, ScriptLoader
from ..script_state.reset.leak_check import peak_gpu_memory
from ..space.space import Space
from ..system import tree
from ..system.internals import to_json
from . import shutdown, trial_api, wire
from .connection import SupervisorConnection
from .metrics import check_size, is_small, plain_result
from .multiprocessing_children import share_script_with_children
from .reuse import OncePerWorker, Reset, SlowResetHint, StatelessCheck
from .shared_state import LEFT_NOTHING, SharedSlotState

_HYPEROPT_FAIL = "fail"


class WorkerSetup(NamedTuple):
    """What a slot hands to each of its workers."""

    job: Job
    script_loader: ScriptLoader
    shared_state: SharedSlotState
    imports: ImportWatch
    stacks: int
    root: Path
    gpus: tuple[str, ...]


class Worker:
    """Make it before any of the user's code has run. Then call `connect` and `serve`."""

    def __init__(self, slot: WorkerSetup, late_imports: int | None = None) -> None:
        """`late_imports` is a pipe, in which it names the libraries that its trial imported."""
        self._slot = slot
        self._late_imports = late_imports
        self._options = slot.job.options
        self._space = Space(self._options.space)
        self._session = SupervisorConnection(
            shared_state=slot.shared_state,
            stacks=slot.stacks,
            imports=slot.imports,
            options=self._options,
            root=slot.root,
            gpus=slot.gpus,
        )
        self._exception: BaseException | None = None
        self._stateless = StatelessCheck(slot.job)
        self._upkeep = SlowResetHint()
        self._is_prepared = False
        self._reset: Reset | None = None
        self._loaded: Loaded | None = None
        """The copy of `fn` for the first trial."""
        self._to_finalize: list[Any] = []
        """The objects with finalizers that the imports made, unless they are a template's."""
        self.open_files: list[Any] = []
        """The files that the imports opened for writing."""
        self._signals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        self._signal_poll = select.poll()
        self._signal_poll.register(self._signals, select.POLLIN)

    def connect(self, ends: wire.StartWorker) -> None:
        self._ends = ends
        self._session.connect(ends)
        os.dup2(ends.output, 1)
        os.dup2(ends.output, 2)

    def disconnect(self) -> None:
        """For a template, when the last of the workers that used these sockets has gone."""
        self._session.close()
        os.close(self._ends.output)
        os.close(self._ends.claim_tokens)

    def prepare(self) -> None:
        """Get ready for a trial, once the script's imports are done."""
        slot, options = self._slot, self._options
        # Not before the imports, which may set it themselves, and can do so only once.
        multiprocessing.set_start_method(options.start_method, force=True)
        if slot.job.caller.rerun is None and not options.is_program:
            share_script_with_children(slot.job.descriptor)
        self._loaded = slot.script_loader.load()
        # A plain script on CPUs is spared this, which would be a tenth of its start.
        if slot.gpus or not self._stateless.holds():
            from . import failures

            failures.import_in_advance()
        if options.reuse is not Reuse.NEVER:
            is_requested = options.reuse is Reuse.ALWAYS
            self._reset = Reset(slot.script_loader, options.limits.memory_limit, is_requested)
        self._once = OncePerWorker(self._session, slot.imports, self._reset)
        trial_api.current, trial_api.once_in_worker = self._session, self._once.call
        self._is_prepared = True
        self.freeze_objects()

    @contextlib.contextmanager
    def importing_in_template(self) -> Iterator[None]:
        """For the modules that a template imports once it has begun to fork workers."""
        with self._reset.note_growth_of_template() if self._reset else contextlib.nullcontext():
            with seeding.noting_seeds(self._slot.imports):
                yield
            self.freeze_objects()

    def freeze_objects(self) -> None:
        """Look through the objects that imports have made, and then hide them from the collector.

        A collection would otherwise visit the millions that torch makes, and copy their pages.
        """
        objects = gc.get_objects()
        seeding.find_among(objects)
        with_finalizers = shutdown.with_finalizers(objects)
        self._to_finalize += with_finalizers
        self.open_files += shutdown.writable_files(with_finalizers)
        del objects
        gc.freeze()

    def before_forking(self, start_mode: StartMode) -> None:
        """Do once, in a template, what each of its forks would otherwise repeat."""
        self._session.start_mode = start_mode
        self._to_finalize.clear()
        shutdown.flush(self.open_files)
        self._stateless.holds()
        self._send_notices()
        self._session.send_digests()
        self._slot.imports.libraries.begin()

    def serve(self) -> NoReturn:
        script_loader = self._slot.script_loader
        try:
            if script_loader.is_entered:
                self._take_trials()
            script_loader.enter(self._take_trials)
        except BaseException as error:
            self._session.send(wire.LoadFailed(self._describe(error)))
            os._exit(1)

    def _take_trials(self) -> NoReturn:
        # Nothing may return or raise from here into a script that is being run again.
        try:
            self._get_ready()
            while True:
                try:
                    assignment = self._session.receive()
                except EOFError:
                    self._exit(has_successor=False)
                outcome = self._attempt(assignment)
                if self._slot.script_loader.notices:
                    self._send_notices()
                if not outcome.is_last and (hint := self._upkeep.hint_after(outcome.duration)):
                    self._session.send(events.Notice(hint, topic="upkeep"))
                self._session.finish(outcome)
                if outcome.is_last:
                    self._exit(has_successor=True)
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        os._exit(1)

    def _get_ready(self) -> None:
        if not self._is_prepared:
            self.prepare()
        self._pid = self._once.worker_pid = os.getpid()
        self._session.watch_forks()
        if self._reset:
            self._reset.note_new_process()
        # The process before this one had the same two pipes, and may have left them changed.
        os.set_blocking(self._ends.output, True)
        self._signalled()
        self._send_notices()
        self._session.send(events.Ready(wire.OWN_SLOT, self._pid))

    def _send_notices(self) -> None:
        for text in self._slot.script_loader.take_notices():
            self._session.send(events.Notice(text))

    def _attempt(self, assignment: events.Assignment) -> events.Finished:
        """Run a trial and, if the worker is to be reused, clean up after it."""
        status, result, error, cause, recycle = Status.COMPLETED, None, None, None, None
        began, signalled = time.monotonic(), False
        self._slot.imports.seconds = 0.0
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        try:
            result = self._call(assignment)
            if type(result) is dict and result.get("status") == _HYPEROPT_FAIL:
                status, cause = Status.FAILED, Cause.ERROR
                error = f"it returned hyperopt's STATUS_FAIL\n{result!r:.2000}"
        except StopTrial:
            status = Status.STOPPED
        except BaseException as exception:
            self._leave_if_forked(exception)
            # Lightning, for one, answers SIGTERM with an exit that looks like success.
            if (signalled := self._signalled()) or not self._is_a_clean_exit(exception):
                status, error, cause = self._failure(exception)
                if not isinstance(exception, ProgramFailed):
                    # A CUDA error, for one, poisons the process.
                    recycle = f"a trial raised {type(exception).__name__}"
        self._leave_if_forked(None)
        duration = self._session.end()
        # After an error CUDA may be unusable, so NVML's figure has to do.
        peak = None if error else peak_gpu_memory()
        is_last = not self._is_to_be_reused()
        return events.Finished(
            wire.OWN_SLOT,
            status=status,
            duration=duration,
            result=result,
            error=error,
            recycle=None if is_last else recycle or self._clean_up(began),
            signalled=self._signalled() or signalled,
            cause=cause,
            peak_gpu_memory=peak,
            is_last=is_last,
            import_seconds=self._slot.imports.seconds,
        )

    def _is_to_be_reused(self) -> bool:
        if self._options.reuse is Reuse.AUTOMATIC:
            return self._once.was_called or self._stateless.holds()
        return self._options.reuse is Reuse.ALWAYS

    def _is_a_clean_exit(self, exception: BaseException) -> bool:
        is_success = isinstance(exception, SystemExit) and exception.code in (0, None)
        return is_success and self._session.has_steps

    def _failure(self, exception: BaseException) -> tuple[Status, str, Cause]:
        from . import failures

        if isinstance(exception, ProgramFailed):
            error, cause = str(exception), exception.cause
            error += failures.gpu_hint(error, self._slot.gpus)
        else:
            # Freeing its frames would free their tensors, which can abort a process whose GPU has
            # failed. The worker exits after any such error, so they are simply kept.
            self._exception = exception
            cause = failures.classify(exception)
            error = self._describe(exception)
        status = (
            Status.INTERRUPTED if self._session.hit_a_full_disk(error) else CAUSES[cause].status
        )
        return status, error, cause

    def _describe(self, exception: BaseException) -> str:
        from . import failures

        error = failures.describe(exception)
        return self._slot.script_loader.explain(error) + failures.gpu_hint(error, self._slot.gpus)

    def _call(self, assignment: events.Assignment) -> Any:
        loaded, self._loaded = self._loaded, None
        if loaded is None:
            with self._upkeep:
                loaded = self._slot.script_loader.load()
        fn, objects = loaded
        given = {}
        if assignment.given:
            with rebuilding.without_overwriting():
                given = pickle.loads(assignment.given)
        config = self._space.root.build(assignment.params, given, objects)
        objectives = self._slot.job.options.objectives
        seeding.reseed()
        seeding.seed_all(assignment.seed)
        self._session.clock.begin()
        result = fn(config)
        if isinstance(result, types.GeneratorType):
            result = self._drain(result)
        if result is not None and type(result) is not float:
            try:
                result = plain_result(result, objectives)
            except (TypeError, ValueError):
                # After its reports, a function may well return its model.
                if isinstance(result, Mapping) or not self._session.has_steps:
                    raise
                return None
            if not is_small(result):
                check_size(result, to_json(result))
        return result

    def _drain(self, steps: Any) -> Any:
        objectives = self._slot.job.options.objectives
        with contextlib.closing(steps):
            while True:
                try:
                    metrics = plain_result(next(steps), objectives)
                except StopIteration as end:
                    return end.value
                if isinstance(metrics, int | float):
                    metrics = {objectives[0] if len(objectives) == 1 else RETURNED: metrics}
                self._session.report_plain(metrics or {})

    def _clean_up(self, began: float) -> str | None:
        assert self._reset is not None
        if self.open_files or self._once.files:
            # A later trial may be killed, which would lose what this one wrote.
            shutdown.flush([*self.open_files, *self._once.files])
        with self._upkeep:
            stuck = self._reset.undo_changes(self._ends.output)
        return stuck or self._reset.leak(began)

    def _signalled(self) -> bool:
        """Whether a handler, such as Lightning's, took a signal that ends jobs."""
        if not self._signal_poll.poll(0):
            return False
        return not set(os.read(self._signals, 65536)).isdisjoint(JOB_SIGNALS)

    def _leave_if_forked(self, exception: BaseException | None) -> None:
        """A child that a trial forked must not go on to speak for the worker."""
        if os.getpid() != self._pid:
            if isinstance(exception, SystemExit) and isinstance(exception.code, int | None):
                os._exit(exception.code or 0)
            os._exit(0 if exception is None else 1)

    def _exit(self, has_successor: bool) -> NoReturn:
        """End as a script does, but wait for no thread or child.

        If it leaves nothing behind, its template starts the next worker on the same sockets.
        Otherwise the keeper first kills what is left, and the next worker gets new sockets.
        """
        imported = self._slot.imports.libraries.names
        if imported and self._late_imports is not None:
            with contextlib.suppress(OSError):
                os.write(self._late_imports, "".join(f"{name}\n" for name in imported).encode())
        self._session.clock.exiting(limits.EXIT_SECONDS)
        if tree.has_children():
            for child in multiprocessing.active_children():
                child.kill()
        shutdown.shut_down(self._to_finalize, self.open_files)
        # The kernel can take long to free a large process, which is no fault of the trial's.
        self._session.clock.exiting()
        self._session.cells[LEFT_NOTHING] = has_successor and not (
            tree.has_children() or threading.active_count() > 1 or self._session.has_read_ahead
        )
        os._exit(0)
