"""A worker process, from its fork to its exit. It runs each trial on its main thread.

By default a worker runs one trial and exits. If it is to be reused, it undoes the trial's changes
and waits for another; reuse.py says when. It never returns into the code that forked it, and always
ends with `os._exit`.

Starting a worker is a hot path, since it happens for each trial. A new fork is slow to touch
memory, because each page that it writes is first copied. So `Worker.prepare` does all that can be
done in advance, a template calls it once, and `Worker.serve` does as little as it can.
"""

import contextlib
import faulthandler
import gc
import io
import multiprocessing
import os
import pickle
import select
import signal
import sys
import threading
import time
import types
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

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
from ..system import resources, tree
from ..system.internals import to_json
from . import shutdown, trial_api, wire
from .connection import SupervisorConnection
from .function_loggers import FunctionLoggers
from .metrics import check_size, is_small, plain_result
from .multiprocessing_children import share_script_with_children
from .reuse import OncePerWorker, Reset, SlowResetHint, StatelessCheck
from .shared_state import SharedSlotState

STACK_DUMP_SIGNAL = signal.SIGRTMIN + 7 if hasattr(signal, "SIGRTMIN") else signal.SIGUSR2
"""A keeper sends this before a kill, to have the worker dump its threads' stacks."""
PROGRAM_STACK_DUMP_SIGNAL = signal.SIGRTMIN + 8 if hasattr(signal, "SIGRTMIN") else signal.SIGUSR1
"""A keeper sends this one instead if the trial is a program, whose stacks are the ones to dump."""
_HYPEROPT_FAIL = "fail"
"""The value of hyperopt's STATUS_FAIL, by which an objective returns a failure."""


class WorkerSetup(NamedTuple):
    """What a keeper hands to its template and to each of its workers."""

    job: Job
    script_loader: ScriptLoader
    shared_state: SharedSlotState
    lock_file: int
    """The file behind `shared_state`, which a trial's processes lock while they report."""
    imports: ImportWatch
    stacks: int
    """The pipe to the keeper that takes a dump of the stacks."""
    root: Path
    """The sweep's folder."""
    gpus: tuple[str, ...]


def fork_worker(serve: Callable[[], NoReturn]) -> int:
    """Start a process that calls `serve`, in a process group of its own. Returns its id."""
    parent = os.getpid()
    pid = os.fork()
    if pid:
        # Both sides set the group, so that it exists whichever runs first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    become_worker(parent, serve)


def become_worker(parent: int, serve: Callable[[], NoReturn]) -> NoReturn:
    """Give this process a group of its own, tie its life to its parent's, and call `serve`."""
    try:
        os.setpgid(0, 0)
        tree.die_with_parent(parent)
        tree.adopt_orphans()
        serve()
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(1)


def reset_after_keeper(setup: WorkerSetup) -> None:
    """Undo what being a keeper's fork did to this process, and set up what its forks inherit."""
    job = setup.job
    resources.volunteer_for_kernel_kill()
    faulthandler.enable(setup.stacks)
    # This handler runs even while C code holds the GIL. It then lets the signal end the process.
    faulthandler.register(STACK_DUMP_SIGNAL, setup.stacks, chain=True)
    signal.set_wakeup_fd(-1)
    for number in (*JOB_SIGNALS, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Left at "spawn", a DataLoader would pickle its dataset and import the main script.
    multiprocessing.set_start_method(None, force=True)
    if any(job.caller.sources.values()):
        # No file holds a notebook's cells, and tracebacks should still show their lines.
        import linecache

        for name, lines in job.caller.sources.items():
            linecache.cache[name] = (0, None, lines, name)


class Worker:
    """Runs the trials of one process.

    Make it before any of the user's code has run, and then call `connect` and `serve`. A template
    makes one instance, and each of its forks calls `serve` on its own copy.
    """

    def __init__(self, setup: WorkerSetup, late_imports: int | None = None) -> None:
        """`late_imports` is a pipe to the template, to name the libraries that trials import."""
        self._setup = setup
        self._late_imports = late_imports
        self._options = setup.job.options
        self._space = Space(self._options.space)
        self._connection = SupervisorConnection(
            shared_state=setup.shared_state,
            lock_file=setup.lock_file,
            stacks=setup.stacks,
            imports=setup.imports,
            options=self._options,
            root=setup.root,
            gpus=setup.gpus,
        )
        self._loggers = FunctionLoggers(self._connection, setup.job)
        if not self._options.is_program:
            self._loggers.install()
        self._exception: BaseException | None = None
        self._stateless = StatelessCheck(setup.job)
        self._slow_reset = SlowResetHint()
        self._is_prepared = False
        self._reset: Reset | None = None
        self._loaded: Loaded | None = None
        """The copy of `fn` for the first trial."""
        self._to_finalize: list[shutdown.Finalizable] = []
        """The objects with finalizers that the imports made, unless they are a template's."""
        self.open_files: list[io.IOBase] = []
        """The files that the imports opened for writing."""
        # Python writes the number of each signal that it handles into this pipe.
        self._signals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        self._signal_poll = select.poll()
        self._signal_poll.register(self._signals, select.POLLIN)

    def connect(self, descriptors: wire.StartWorker) -> None:
        """Take over the sockets and pipes that the supervisor has sent."""
        self._descriptors = descriptors
        self._connection.connect(descriptors)
        os.dup2(descriptors.output, 1)
        os.dup2(descriptors.output, 2)

    def disconnect(self) -> None:
        """Close a template's copies of the sockets, when the last worker to use them has gone."""
        self._connection.close()
        os.close(self._descriptors.output)
        os.close(self._descriptors.claim_tokens)

    def prepare(self) -> None:
        """Get ready for a trial, once the script's imports are done."""
        setup, options = self._setup, self._options
        # This must follow the imports, which may set the method, and fail if it is set already.
        multiprocessing.set_start_method(options.start_method, force=True)
        if setup.job.caller.rerun is None and not options.is_program:
            share_script_with_children(setup.job.descriptor)
        self._loaded = setup.script_loader.load()
        # A plain script on CPUs is spared these imports, which would be a tenth of its start.
        if setup.gpus or not self._stateless.holds():
            from . import failures

            failures.import_in_advance()
        if options.reuse is not Reuse.NEVER:
            is_requested = options.reuse is Reuse.ALWAYS
            self._reset = Reset(setup.script_loader, options.limits.memory_limit, is_requested)
        self._once_per_worker = OncePerWorker(self._connection, setup.imports, self._reset)
        trial_api.current, trial_api.once_in_worker = self._connection, self._once_per_worker.call
        self._is_prepared = True
        self.freeze_objects()

    @contextlib.contextmanager
    def importing_in_template(self) -> Iterator[None]:
        """Wrap the imports that a template does once it has begun to fork workers."""
        with self._reset.note_growth_of_template() if self._reset else contextlib.nullcontext():
            with seeding.noting_seeds(self._setup.imports):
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
        self._connection.start_mode = start_mode
        self._to_finalize.clear()
        shutdown.flush(self.open_files)
        self._stateless.holds()
        self._send_notices()
        self._connection.send_checksums()
        self._setup.imports.libraries.begin()

    def serve(self) -> NoReturn:
        """Load the user's script, unless a template has done so, and run trials until the end."""
        script_loader = self._setup.script_loader
        try:
            if script_loader.is_entered:
                self._run_trials()
            script_loader.enter(self._run_trials)
        except BaseException as error:
            self._connection.send(wire.LoadFailed(self._describe(error)))
            os._exit(1)

    def _run_trials(self) -> NoReturn:
        # Nothing may return or raise from here into a script that is being run again.
        try:
            self._announce()
            while True:
                try:
                    assignment = self._connection.receive()
                except EOFError:
                    self._exit(has_successor=False)
                outcome = self._run_attempt(assignment)
                if self._setup.script_loader.notices:
                    self._send_notices()
                if not outcome.is_last and (hint := self._slow_reset.hint_after(outcome.duration)):
                    self._connection.send(events.Notice(hint, topic="slow reset"))
                self._connection.finish(outcome)
                if outcome.is_last:
                    self._exit(has_successor=True)
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        os._exit(1)

    def _announce(self) -> None:
        """Finish setting up this process, and tell the supervisor that it is ready."""
        if not self._is_prepared:
            self.prepare()
        self._pid = self._once_per_worker.worker_pid = self._connection.pid = os.getpid()
        self._connection.watch_forks()
        if self._reset:
            self._reset.note_new_process()
        # The process before this one had the same two pipes, and may have left them changed.
        os.set_blocking(self._descriptors.output, True)
        self._take_job_signal()
        self._send_notices()
        self._connection.send(events.Ready(wire.OWN_SLOT, self._pid))

    def _send_notices(self) -> None:
        for text in self._setup.script_loader.take_notices():
            self._connection.send(events.Notice(text))

    def _run_attempt(self, assignment: events.Assignment) -> events.Finished:
        """Run a trial and, if the worker is to be reused, clean up after it."""
        status, result, error, cause, recycle = Status.COMPLETED, None, None, None, None
        began, signalled = time.monotonic(), False
        self._setup.imports.seconds = 0.0
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        try:
            self._loggers.begin()
            result = self._loggers.with_logged(self._call_function(assignment))
            if type(result) is dict and result.get("status") == _HYPEROPT_FAIL:
                status, cause = Status.FAILED, Cause.ERROR
                error = f"it returned hyperopt's STATUS_FAIL\n{result!r:.2000}"
        except StopTrial:
            status = Status.STOPPED
        except BaseException as exception:
            self._exit_if_forked(exception)
            self._loggers.keep_last_step()
            # Lightning, for one, answers SIGTERM with an exit that looks like success.
            if (signalled := self._take_job_signal()) or not self._is_a_clean_exit(exception):
                status, error, cause = self._failure(exception)
                if not isinstance(exception, ProgramFailed):
                    # The process may be broken now. After a CUDA error, for one, it always is.
                    recycle = f"a trial raised {type(exception).__name__}"
        self._exit_if_forked(None)
        duration = self._connection.end()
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
            signalled=self._take_job_signal() or signalled,
            cause=cause,
            peak_gpu_memory=peak,
            is_last=is_last,
            import_seconds=self._setup.imports.seconds,
        )

    def _is_to_be_reused(self) -> bool:
        if self._options.reuse is Reuse.AUTOMATIC:
            return self._once_per_worker.was_called or self._stateless.holds()
        return self._options.reuse is Reuse.ALWAYS

    def _is_a_clean_exit(self, exception: BaseException) -> bool:
        """Return whether this is `sys.exit(0)` after a report, which counts as success."""
        is_success = isinstance(exception, SystemExit) and exception.code in (0, None)
        return is_success and self._connection.has_steps

    def _failure(self, exception: BaseException) -> tuple[Status, str, Cause]:
        from . import failures

        if isinstance(exception, ProgramFailed):
            error, cause = str(exception), exception.cause
            error += failures.gpu_hint(error, self._setup.gpus)
        else:
            # Freeing its frames would free their tensors, which can abort a process whose GPU has
            # failed. The worker exits after any such error, so they are simply kept.
            self._exception = exception
            cause = failures.classify(exception)
            error = self._describe(exception)
        status = (
            Status.INTERRUPTED if self._connection.hit_a_full_disk(error) else CAUSES[cause].status
        )
        return status, error, cause

    def _describe(self, exception: BaseException) -> str:
        from . import failures

        error = failures.describe(exception)
        return self._setup.script_loader.explain(error) + failures.gpu_hint(error, self._setup.gpus)

    def _call_function(self, assignment: events.Assignment) -> object:
        """Build the config, seed the generators, call `fn`, and return a plain result."""
        loaded, self._loaded = self._loaded, None
        if loaded is None:
            with self._slow_reset:
                loaded = self._setup.script_loader.load()
        fn, objects = loaded
        given = {}
        if assignment.given:
            with rebuilding.without_overwriting():
                given = pickle.loads(assignment.given)
        config = self._space.root.build(assignment.params, given, objects)
        objectives = self._setup.job.options.objectives
        seeding.reseed()
        seeding.seed_all(assignment.seed)
        self._connection.clock.begin()
        result = fn(config)
        if isinstance(result, types.GeneratorType):
            result = self._report_each(result)
        if result is not None and type(result) is not float:
            try:
                result = plain_result(result, objectives)
            except (TypeError, ValueError):
                # After its reports, a function may well return its model.
                if isinstance(result, Mapping) or not self._connection.has_steps:
                    raise
                return None
            if not is_small(result):
                check_size(result, to_json(result))
        return result

    def _report_each(self, steps: Generator[object, None, object]) -> object:
        """Report each value that a generator function yields, and return what it returns."""
        objectives = self._setup.job.options.objectives
        with contextlib.closing(steps):
            while True:
                try:
                    metrics = plain_result(next(steps), objectives)
                except StopIteration as end:
                    return end.value
                if isinstance(metrics, int | float):
                    metrics = {objectives[0] if len(objectives) == 1 else RETURNED: metrics}
                self._connection.report_plain(metrics or {})

    def _clean_up(self, began: float) -> str | None:
        """Undo the trial's changes. Returns a reason to recycle the worker, if there is one."""
        assert self._reset is not None
        if self.open_files or self._once_per_worker.files:
            # A later trial may be killed, which would lose what this one wrote.
            shutdown.flush([*self.open_files, *self._once_per_worker.files])
        with self._slow_reset:
            stuck = self._reset.undo_changes(self._descriptors.output)
        return stuck or self._reset.leak(began)

    def _take_job_signal(self) -> bool:
        """Return whether a signal that ends jobs has been handled since the last call.

        The handler may be a library's, such as Lightning's, so the signal may have left no other
        trace.
        """
        if not self._signal_poll.poll(0):
            return False
        return not set(os.read(self._signals, 65536)).isdisjoint(JOB_SIGNALS)

    def _exit_if_forked(self, exception: BaseException | None) -> None:
        """End a child that the trial forked, which must not go on to act as the worker."""
        if os.getpid() != self._pid:
            if isinstance(exception, SystemExit) and isinstance(exception.code, int | None):
                os._exit(exception.code or 0)
            os._exit(0 if exception is None else 1)

    def _exit(self, has_successor: bool) -> NoReturn:
        """End as a script does, but wait for no thread or child.

        If this process leaves nothing behind, its template starts the next worker on the same
        sockets. Otherwise the keeper first kills what is left, and the next worker gets new
        sockets.
        """
        imported = self._setup.imports.libraries.names
        if imported and self._late_imports is not None:
            with contextlib.suppress(OSError):
                os.write(self._late_imports, "".join(f"{name}\n" for name in imported).encode())
        self._connection.clock.exiting(limits.EXIT_SECONDS)
        if tree.has_children():
            for child in multiprocessing.active_children():
                child.kill()
        shutdown.shut_down(self._to_finalize, self.open_files)
        # The kernel can take long to free a large process, which is no fault of the trial's.
        self._connection.clock.exiting()
        self._connection.state.left_nothing = has_successor and not (
            tree.has_children() or threading.active_count() > 1 or self._connection.has_read_ahead
        )
        os._exit(0)
