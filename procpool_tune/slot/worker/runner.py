"""A worker: runs one trial after another on its main thread."""

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import pickle
import select
import signal
import sys
import time
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ...model.errors import ProgramFailed, StopTrial
from ...model.metrics import RETURNED
from ...model.status import JOB_SIGNALS, Status
from ...space.space import Space
from ...system import internals
from ...system.compact import to_json
from .. import wire
from ..board import Board
from ..isolation import seeding
from ..isolation.baseline import Baseline
from ..isolation.health import Health, peak_gpu_memory
from ..isolation.imports import ImportWatch
from ..job import Job
from ..world import rebuilding
from ..world.base import World
from . import context
from .metrics import check_size, is_small, plain_result
from .once import OncePerWorker
from .session import Session
from .spawned import share_script_with_children
from .upkeep import Upkeep

_HYPEROPT_S_FAILURE = "fail"


class WorkerSetup(NamedTuple):
    """What a slot hands to each of its workers."""

    job: Job
    world: World
    board: Board
    imports: ImportWatch
    stacks: int
    root: Path
    gpus: tuple[str, ...]


class Worker:
    def __init__(self, slot: WorkerSetup, ends: wire.StartWorker) -> None:
        self._slot = slot
        self._output = ends.output
        self._pid = os.getpid()
        self._space = Space(slot.job.options.space)
        self._session = Session(
            ends=ends,
            board=slot.board,
            stacks=slot.stacks,
            imports=slot.imports,
            options=slot.job.options,
            root=slot.root,
            gpus=slot.gpus,
        )
        self._upkeep = Upkeep()
        self._signals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        self._signal_poll = select.poll()
        self._signal_poll.register(self._signals, select.POLLIN)

    def serve(self) -> NoReturn:
        world = self._slot.world
        try:
            if world.is_entered:
                self._take_trials()
            world.enter(self._take_trials)
        except BaseException as error:
            from .failures import describe

            self._session.send(wire.LoadFailed(world.explain(describe(error))))
            os._exit(1)

    def _take_trials(self) -> NoReturn:
        # Nothing may return or raise from here into a script that is being run again.
        try:
            self._get_ready()
            while True:
                try:
                    assignment = self._session.receive()
                except EOFError:
                    self._exit()
                outcome = self._attempt(assignment)
                if self._slot.world.notices:
                    self._send_notices()
                if hint := self._upkeep.hint_after(outcome.duration):
                    self._session.send(wire.Notice(hint, topic="upkeep"))
                self._session.finish(outcome)
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        os._exit(1)

    def _get_ready(self) -> None:
        slot = self._slot
        # Not before the imports, which may set it themselves, and can do so only once.
        multiprocessing.set_start_method(slot.job.options.start_method, force=True)
        if slot.job.caller.rerun is None and not slot.job.options.is_program:
            share_script_with_children(slot.job.descriptor)
        # Collections then skip the millions of objects that torch's import makes.
        gc.freeze()
        self._baseline = Baseline()
        self._health = Health(slot.job.options.limits.memory_limit)
        once = OncePerWorker(
            session=self._session,
            world=slot.world,
            imports=slot.imports,
            baseline=self._baseline,
            health=self._health,
        )
        context.current, context.once_in_worker = self._session, once.call
        self._send_notices()
        self._session.send(wire.Ready(self._pid))

    def _send_notices(self) -> None:
        for text in self._slot.world.take_notices():
            self._session.send(wire.Notice(text))

    def _attempt(self, assignment: wire.Assignment) -> wire.Finished:
        """Run a trial and clean up after it."""
        status, result, error, gpu_error, recycle = Status.COMPLETED, None, None, False, None
        began, signalled = time.monotonic(), False
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        try:
            result = self._call(assignment)
            if type(result) is dict and result.get("status") == _HYPEROPT_S_FAILURE:
                status, error = (
                    Status.FAILED,
                    f"it returned hyperopt's STATUS_FAIL\n{result!r:.2000}",
                )
        except StopTrial:
            status = Status.STOPPED
        except BaseException as exception:
            self._leave_if_forked(exception)
            # Lightning, for one, answers SIGTERM with an exit that looks like success.
            if (signalled := self._signalled()) or not self._is_a_clean_exit(exception):
                status, error, gpu_error = self._failure(exception)
                if not isinstance(exception, ProgramFailed):
                    # A CUDA error, for one, poisons the process.
                    recycle = f"a trial raised {type(exception).__name__}"
        self._leave_if_forked(None)
        duration = self._session.end()
        peak = peak_gpu_memory()
        recycle = recycle or self._clean_up(began)
        return wire.Finished(
            status=status,
            duration=duration,
            result=result,
            error=error,
            recycle=recycle,
            signalled=self._signalled() or signalled,
            gpu_error=gpu_error,
            peak_gpu_memory=peak,
        )

    def _is_a_clean_exit(self, exception: BaseException) -> bool:
        is_success = isinstance(exception, SystemExit) and exception.code in (0, None)
        return is_success and self._session.has_steps

    def _failure(self, exception: BaseException) -> tuple[Status, str, bool]:
        from .failures import classify, describe

        if isinstance(exception, ProgramFailed):
            status, error, gpu_error = exception.status, str(exception), exception.gpu_error
        else:
            status, gpu_error = classify(exception)
            error = self._slot.world.explain(describe(exception))
        return (
            Status.INTERRUPTED if self._session.hit_a_full_disk(error) else status,
            error,
            gpu_error,
        )

    def _call(self, assignment: wire.Assignment) -> Any:
        with self._upkeep:
            fn, objects = self._slot.world.load()
        given = {}
        if assignment.given:
            with rebuilding.only_adding():
                given = pickle.loads(assignment.given)
        config = self._space.root.build(assignment.params, given, objects)
        objectives = self._slot.job.options.objectives
        seeding.seed_all(assignment.seed)
        self._session.begin()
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
        os.dup2(self._output, 1)
        os.dup2(self._output, 2)
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            signal.setitimer(timer, 0)
        faulthandler.cancel_dump_traceback_later()
        with self._upkeep:
            stuck = self._baseline.restore() or self._slot.world.put_back()
        if stuck:
            return f"a trial changed {stuck}"
        return self._health.complaint(began) or self._health.release_gpu()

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

    def _exit(self) -> NoReturn:
        """Let loggers and open files flush, but wait for no thread or child."""
        for child in multiprocessing.active_children():
            child.kill()
        internals.run_exit_handlers()
        gc.collect()
        os._exit(0)
