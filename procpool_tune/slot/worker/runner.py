"""A worker: runs one trial after another on its main thread."""

import atexit
import contextlib
import faulthandler
import gc
import multiprocessing
import os
import pickle
import select
import signal
import socket
import sys
import time
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ...model.compact import to_json
from ...model.errors import StopTrial
from ...model.messages import Assignment
from ...model.objective import RETURNED
from ...model.space import Space
from ...model.status import JOB_SIGNALS, Status
from ...system import memory, tree
from ...system.channel import Channel
from ..board import Board
from ..isolation import seeding
from ..isolation.baseline import Baseline
from ..isolation.health import Health, peak_gpu_memory
from ..isolation.imports import ImportWatch
from ..job import Job
from ..world import rebuilding
from ..world.base import World
from . import context
from .lasting import Lasting
from .metrics import check_size, is_small, plain_result
from .session import Session
from .spawned import share_script_with_children

AUTOPSY_SIGNAL = signal.SIGRTMIN + 7 if hasattr(signal, "SIGRTMIN") else signal.SIGUSR2


class Inheritance(NamedTuple):
    """What a slot hands to each of its workers."""

    job: Job
    world: World
    board: Board
    imports: ImportWatch
    stacks: int
    root: Path
    gpus: tuple[str, ...]


def fork_worker(slot: Inheritance, channel: int, output: int, leave: Callable[[], None]) -> int:
    """Start a worker in a process group of its own. It calls `leave` to drop its parent's files."""
    parent = os.getpid()
    pid = os.fork()
    if pid:
        # Both sides set the group, so that it exists whichever runs first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    try:
        leave()
        _detach(parent, output, slot.stacks)
        Worker(slot, channel, output).serve()
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(1)


def _detach(parent: int, output: int, stacks: int) -> None:
    os.setpgid(0, 0)
    tree.die_with_parent(parent)
    tree.adopt_orphans()
    memory.volunteer_for_kernel_kill()
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable(stacks)
    # This handler runs even while C code holds the GIL. It then lets the signal end the process.
    faulthandler.register(AUTOPSY_SIGNAL, stacks, chain=True)


def as_in_a_new_process(job: Job) -> None:
    """Undo what being a keeper's fork, and a spawn child, did to this process."""
    signal.set_wakeup_fd(-1)
    for number in (*JOB_SIGNALS, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Left at "spawn", a DataLoader would pickle its dataset and import the main script.
    multiprocessing.set_start_method(job.terms.start_method, force=True)
    if any(job.caller.sources.values()):
        import linecache

        for name, lines in job.caller.sources.items():
            linecache.cache[name] = (0, None, lines, name)


class Worker:
    def __init__(self, slot: Inheritance, channel: int, output: int) -> None:
        self._slot = slot
        self._output = output
        self._pid = os.getpid()
        self._space = Space(slot.job.terms.space)
        link = Channel(socket.socket(fileno=channel))
        self._session = Session(
            link, slot.board, slot.imports, slot.job.terms, slot.root, slot.gpus
        )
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
            from .failures import describe, note_on

            text = describe(error)
            self._session.send(to_json(["broken", text + note_on(world.lacking_for(text))]))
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
                self._send_notices()
                self._session.send(to_json(outcome))
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        os._exit(1)

    def _get_ready(self) -> None:
        slot = self._slot
        if slot.job.caller.rerun is None:
            share_script_with_children(slot.job.descriptor)
        # Collections then skip the millions of objects that torch's import makes.
        gc.freeze()
        self._baseline = Baseline()
        self._health = Health(slot.job.terms.limits.memory_limit)
        lasting = Lasting(self._session, slot.world, slot.imports, self._baseline, self._health)
        context.current, context.once_in_worker = self._session, lasting.call_once
        self._send_notices()
        self._session.send(to_json(["ready", self._pid]))

    def _send_notices(self) -> None:
        while self._slot.world.notices:
            self._session.send(to_json(["notice", self._slot.world.notices.pop(0)]))

    def _attempt(self, assignment: Assignment) -> list[Any]:
        """Run a trial and clean up after it. Returns the fields of `Finished`."""
        status, result, error, gpu_error, recycle = Status.COMPLETED, None, None, False, None
        began = time.monotonic()
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        try:
            result = self._call(assignment)
        except StopTrial:
            status = Status.STOPPED
        except BaseException as exception:
            self._leave_if_forked(exception)
            from .failures import classify, describe, note_on

            (status, gpu_error), error = classify(exception), describe(exception)
            error += note_on(self._slot.world.lacking_for(error))
            if self._session.hit_a_full_disk(error):
                status = Status.INTERRUPTED
            # A CUDA error, for one, poisons the process.
            recycle = f"a trial raised {type(exception).__name__}"
        self._leave_if_forked(None)
        duration = self._session.end()
        peak = peak_gpu_memory()
        recycle = recycle or self._clean_up(began)
        return ["end", status, duration, result, error, recycle, self._signalled(), gpu_error, peak]

    def _call(self, assignment: Assignment) -> Any:
        fn, objects = self._slot.world.load()
        given = {}
        if assignment.given:
            with rebuilding.only_adding():
                given = pickle.loads(assignment.given)
        config = self._space.root.build(assignment.params, given, objects)
        objectives = self._slot.job.terms.objectives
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
        objectives = self._slot.job.terms.objectives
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
        if stuck := self._baseline.restore() or self._slot.world.put_back():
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
        atexit._run_exitfuncs()
        gc.collect()
        os._exit(0)
