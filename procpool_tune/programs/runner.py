"""Runs one program as a trial, passes on its output, and reports the metrics that it gives.

The worker stays between the program and the supervisor, and reports on the program's behalf. So
limits, schedulers and checkpoints work for a program just as they do for a function. An early stop
reaches the program as SIGTERM, and an exit code other than 0 fails the trial.

Before a keeper kills a trial for a limit, it signals the worker. The worker then reports the
program's last step, and collects the stacks of its Python processes, to show where they hung.
"""

import contextlib
import functools
import math
import os
import resource
import select
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..model import events
from ..model.errors import ProgramFailed, StopTrial, SweepWarning
from ..model.options import StartMode
from ..model.records import Metrics
from ..system import resources, tree
from ..system.resources import unused_ports
from ..worker import failures, trial_api
from ..worker.connection import SupervisorConnection
from ..worker.program_site.procpool_tune_gpu_mask import with_this_folder
from ..worker.runner import PROGRAM_STACK_DUMP_SIGNAL
from . import launch
from .hook_server import HookServer
from .metric_sources import (
    JsonLines,
    Line,
    LineSplitter,
    MetricSource,
    PatternMatches,
    Patterns,
    ProgramRun,
    StepAssembler,
    plain_text,
)
from .report_server import ReportServer

METRIC_SOURCES: list[type[MetricSource]] = [JsonLines, PatternMatches, ReportServer, HookServer]
"""Every way in which a program can give metrics. They see each line of output in this order."""

_MOST_STACK_BYTES = 60_000
"""The keeper reads the stacks only after the worker has died, so they must fit in its pipe."""

_MOST_PROCESSES = 4
_SECONDS_EACH = 0.2
_NO_CORE = 1
"""A limit on core files. Unlike 0, it also holds where cores are piped to a crash reporter."""

_TAIL_BYTES = 64 * 1024
_LAST_OUTPUT_SECONDS = 0.5
"""How long to wait, after the program's exit, for output that is passing through a `tee`."""
_READS_TO_EMPTY = 64
"""Far more reads than a full pipe needs. A process that is left behind may write for ever."""


class ProgramParent:
    """What a program needs from the process that runs it.

    This base class serves a command that is called by hand or by `replay`, where there is no sweep
    to tell.
    """

    objectives: tuple[str, ...] = ()
    step_by: str | None = None
    forks_scripts = False
    """Whether a Python script may run in a fork of this process, which has its libraries loaded."""

    def warn(self, text: str, topic: str) -> None:
        warnings.warn(text, SweepWarning, stacklevel=2)

    def note_checksums(self, checksums: dict[str, str]) -> None:
        """Record the checksums of the program's files, so that a change to them is noticed."""
        pass

    def progressed(self) -> None:
        """Put off `stall_timeout`."""
        pass

    def close_in_child(self) -> None:
        """Close, in a forked script, the files that only this process should hold."""
        pass

    @contextlib.contextmanager
    def on_kill(self, dump_stacks: Callable[[], bytes]) -> Iterator[None]:
        """Have `dump_stacks` called if the keeper is about to kill the trial."""
        yield


class _WorkerParent(ProgramParent):
    """The parent of a program that runs as a trial, in a worker."""

    def __init__(self, connection: SupervisorConnection) -> None:
        self._connection = connection
        self.objectives = connection.options.objectives
        self.step_by = connection.options.step_by
        self.forks_scripts = connection.start_mode is StartMode.FORKED_SCRIPT

    def warn(self, text: str, topic: str) -> None:
        self._connection.send_from_trial(events.Notice(text, topic))

    def note_checksums(self, checksums: dict[str, str]) -> None:
        self._connection.send_from_trial(events.CodeChecksums(checksums))

    def progressed(self) -> None:
        self._connection.progressed()

    def close_in_child(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def on_kill(self, dump_stacks: Callable[[], bytes]) -> Iterator[None]:
        def give_stacks_and_die(*_: object) -> None:
            try:
                os.write(self._connection.stacks, dump_stacks()[:_MOST_STACK_BYTES])
            finally:
                os._exit(1)

        state = self._connection.state
        try:
            signal.signal(PROGRAM_STACK_DUMP_SIGNAL, give_stacks_and_die)
            state.runs_program = True
        except ValueError:
            # A function has called the command from a side thread, which cannot set a handler.
            pass
        try:
            yield
        finally:
            state.runs_program = False


def current_parent() -> ProgramParent:
    return (
        _WorkerParent(trial_api.current)
        if isinstance(trial_api.current, SupervisorConnection)
        else ProgramParent()
    )


def stacks_of_descendants(read_output: Callable[[], bytes]) -> bytes:
    """Abort the first few Python processes beneath this one, and return their stacks.

    `read_output` returns what they have written since it was last called.
    """
    import psutil

    pythons = []
    # Suspend them all first, or the others would react to the first one's death.
    for process in tree.descendants():
        with contextlib.suppress(psutil.Error):
            process.suspend()
            if os.path.basename(process.exe()).startswith("python"):
                pythons.append(process)
    read_output()
    dumps = []
    for process in [p for p in pythons if not tree.is_resource_tracker(p)][:_MOST_PROCESSES]:
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            process.rlimit(
                resource.RLIMIT_CORE, (_NO_CORE, process.rlimit(resource.RLIMIT_CORE)[1])
            )
        # With PYTHONFAULTHANDLER set, this prints every thread's stack, whoever holds the GIL.
        tree.send(process.pid, signal.SIGABRT)
        tree.send(process.pid, signal.SIGCONT)
        deadline = time.monotonic() + _SECONDS_EACH
        while tree.is_alive(process) and time.monotonic() < deadline:
            time.sleep(0.002)
        if dump := read_output().partition(b"Fatal Python error: Aborted")[2].strip():
            dumps.append(b"Process %d:\n%b" % (process.pid, dump))
    return b"\n\n".join(dumps)


class ProgramRunner:
    """Runs a program once, from its start until its output has ended."""

    def __init__(
        self, parent: ProgramParent, patterns: Patterns, code_with_our_name: Callable[[], list[str]]
    ) -> None:
        self._parent = parent
        self._code_with_our_name = code_with_our_name
        self._patterns = patterns
        self._steps = StepAssembler(
            parent.objectives, report=self._report, progressed=parent.progressed
        )
        self._sources: list[MetricSource] = []
        self._lines = LineSplitter(self._take_line)
        self._output = -1
        self._is_output_open = True
        self._poll = select.poll()
        self._tail = b""
        self._pid = 0
        self._exit_code: int | None = None
        self._is_waiting = self._is_stopped = False

    def run(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        *,
        is_python: bool,
        script: launch.PythonScript | None,
    ) -> Metrics | None:
        """Run the program, and return the values that came after its last step.

        Given a `script`, this runs it in a fork in place of `argv`, if the parent allows that. It
        raises ProgramFailed or StopTrial if the program did not complete.
        """
        kernel_kills = resources.kernel_kills()
        with contextlib.ExitStack() as stack:
            self._open_sources(stack)
            variables = {**_default_variables(), **variables}
            for source in self._sources:
                variables |= source.environment()
            python_path = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
            variables["PYTHONPATH"] = with_this_folder(python_path)
            # One stream for stdout and stderr keeps their order.
            self._output, theirs = launch.open_output(through_terminal=not is_python)
            stack.callback(os.close, self._output)
            os.set_blocking(self._output, False)
            try:
                started = self._start(argv, variables, script, theirs)
            finally:
                os.close(theirs)
            exited = self._watch_for_exit(started, stack)
            stack.enter_context(self._parent.on_kill(self._dump_stacks))
            self._follow(exited)
        if self._is_stopped:
            raise StopTrial
        output = plain_text(self._tail)
        if self._exit_code:
            killed_by_kernel = resources.kernel_kills() > kernel_kills
            raise failures.program_failure(self._exit_code, output, killed_by_kernel)
        for source in self._sources:
            source.check(output)
        return self._steps.pending or None

    def _open_sources(self, stack: contextlib.ExitStack) -> None:
        parent, trial = self._parent, trial_api.get_context()
        run = ProgramRun(
            trial=trial,
            objectives=parent.objectives,
            patterns=self._patterns,
            steps=self._steps,
            warn=parent.warn,
            step_by=parent.step_by,
            code_with_our_name=self._code_with_our_name,
            is_stopped=lambda: self._is_stopped,
        )
        for kind in METRIC_SOURCES:
            self._sources.append(stack.enter_context(contextlib.closing(kind(run))))

    def _start(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        script: launch.PythonScript | None,
        output: int,
    ) -> launch.Started:
        if script is not None and self._parent.forks_scripts:
            return launch.start_warm(script, argv, variables, output, self._parent.close_in_child)
        try:
            return launch.start_cold(argv, variables, output)
        except (OSError, ValueError) as error:
            raise ProgramFailed(f"cannot start {argv[0]!r}: {error}") from None

    def _watch_for_exit(self, started: launch.Started, stack: contextlib.ExitStack) -> int:
        """Return a descriptor that becomes readable when the program exits.

        The end of its output is no sign of that, since its children may keep the output open.
        """
        self._pid = started.pid
        exited, signalling = os.pipe()

        def wait() -> None:
            self._exit_code = started.wait()
            os.close(signalling)

        (waiter := threading.Thread(target=wait, daemon=True)).start()
        stack.callback(os.close, exited)
        stack.callback(waiter.join)
        stack.callback(lambda: tree.send(-self._pid) if self._exit_code is None else None)
        return exited

    def _follow(self, exited: int) -> None:
        """Feed the sources until the program has exited and its output has ended."""
        readers = {each.descriptor: each for each in self._sources if each.descriptor is not None}
        for descriptor in (self._output, exited, *readers):
            self._poll.register(descriptor, select.POLLIN)
        poll_seconds = min(source.poll_seconds for source in self._sources)
        deadline = math.inf
        while self._exit_code is None or self._is_output_open:
            # After an early stop, wait for the output to close. A shell dies of SIGTERM at once,
            # while its child may still be saving.
            left = math.inf if self._is_stopped else deadline - time.monotonic()
            if left <= 0:
                break
            wait = min(left, poll_seconds)
            self._is_waiting = True
            ready = dict(self._poll.poll(None if wait == math.inf else wait * 1000))
            self._is_waiting = False
            if exited in ready:
                self._poll.unregister(exited)
                deadline = time.monotonic() + _LAST_OUTPUT_SECONDS
            self._read_output()
            for descriptor, reader in readers.items():
                if descriptor in ready:
                    reader.read()
            self._poll_sources()
        self._take_what_is_left()

    def _take_what_is_left(self) -> None:
        self._read_output()
        self._lines.end()
        self._poll_sources()
        self._steps.end_step()
        for source in self._sources:
            source.end(has_succeeded=self._exit_code == 0)

    def _poll_sources(self) -> None:
        for source in self._sources:
            source.poll()

    def _read_output(self) -> None:
        for _ in range(_READS_TO_EMPTY * self._is_output_open):
            if not (data := _read(self._output)):
                if data is not None:
                    self._poll.unregister(self._output)
                    self._is_output_open = False
                return
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            _echo(data)
            self._lines.feed(data)

    def _take_line(self, line: Line) -> None:
        if not self._is_stopped:
            for source in self._sources:
                if source.take_line(line):
                    break

    def _report(self, metrics: Metrics, checkpoint: str | None) -> None:
        if not self._is_stopped:
            try:
                trial_api.report(metrics, checkpoint=checkpoint)
            except StopTrial:
                self._is_stopped = True
                tree.send(-self._pid, signal.SIGTERM)

    def _dump_stacks(self) -> bytes:
        tree.send(-self._pid, signal.SIGSTOP)
        # This runs in a signal handler. Unless the loop was asleep, it may have interrupted the
        # very code that takes the last step.
        if self._is_waiting:
            self._take_what_is_left()
        return stacks_of_descendants(lambda: _read(self._output) or b"")


@functools.cache
def _default_variables() -> dict[str, str]:
    # torchrun takes its options' defaults from PET_ variables, and each slot needs its own port.
    port = os.environ.get("PET_MASTER_PORT") or str(unused_ports(1)[0])
    # Hydra would otherwise catch the program's error, and end with a hint in its place.
    flags = dict.fromkeys(("PYTHONUNBUFFERED", "PYTHONFAULTHANDLER", "HYDRA_FULL_ERROR"), "1")
    return {**flags, "PET_MASTER_PORT": port}


def _read(descriptor: int) -> bytes | None:
    """Return None if there is nothing to read yet, and empty bytes once every writer has gone."""
    try:
        return os.read(descriptor, _TAIL_BYTES)
    except BlockingIOError:
        return None
    except OSError:
        # A pseudo-terminal reports its end as an error.
        return b""


def _echo(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]
