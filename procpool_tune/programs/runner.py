"""Runs one program to its end, and passes on its output and its reports.

Gets the stacks of a program's Python processes, which are about to be killed.

What running a program needs from the process that runs it.
"""

import contextlib
import functools
import math
import os
import re
import resource
import select
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..model import events
from ..model.errors import ProgramFailed, StopTrial, SweepWarning
from ..model.options import StartMode
from ..system import resources, tree
from ..system.ports import unused_ports
from ..worker import trial_api
from ..worker.connection import SupervisorConnection
from ..worker.report_client import Call, Reply
from ..worker.shared_state import RUNS_PROGRAM
from ..worker.startup import PROGRAM_STACK_DUMP_SIGNAL
from . import failures, launch
from .output_metrics import Line, LineSplitter, StepAssembler
from .report_server import ReportServer

_LONGEST_STACKS = 60_000
"""The keeper reads them only afterwards, so they must fit in its pipe."""

_MOST_PROCESSES = 4
_SECONDS_EACH = 0.2
_NO_CORE = 1
"""Unlike 0, this limit also holds where cores are piped to a crash reporter."""

_TAIL_BYTES = 64 * 1024
_LAST_OUTPUT_SECONDS = 0.5
"""For what is still on its way through a helper, such as `tee`, when the program exits."""
_READS_TO_EMPTY = 64
"""Far more than a full pipe takes. A process that is left behind may write for ever."""


class ProgramParent:
    """For a command that is called by hand, or by `replay`."""

    objectives: tuple[str, ...] = ()
    is_warm = False

    def warn(self, text: str, topic: str) -> None:
        warnings.warn(text, SweepWarning, stacklevel=2)

    def note_code(self, digests: dict[str, str]) -> None:
        pass

    def progressed(self) -> None:
        pass

    def leave(self) -> None:
        pass

    @contextlib.contextmanager
    def on_kill(self, autopsy: Callable[[], bytes]) -> Iterator[None]:
        yield


class _Worker(ProgramParent):
    def __init__(self, session: SupervisorConnection) -> None:
        self._session = session
        self.objectives = session.options.objectives
        self.is_warm = session.start_mode is StartMode.FORKED_SCRIPT

    def warn(self, text: str, topic: str) -> None:
        self._session.send_from_trial(events.Notice(text, topic))

    def note_code(self, digests: dict[str, str]) -> None:
        self._session.send_from_trial(events.CodeChecksums(digests))

    def progressed(self) -> None:
        self._session.progressed()

    def leave(self) -> None:
        self._session.close()

    @contextlib.contextmanager
    def on_kill(self, autopsy: Callable[[], bytes]) -> Iterator[None]:
        def give_stacks_and_die(*_: object) -> None:
            try:
                os.write(self._session.stacks, autopsy()[:_LONGEST_STACKS])
            finally:
                os._exit(1)

        cells = self._session.cells
        try:
            signal.signal(PROGRAM_STACK_DUMP_SIGNAL, give_stacks_and_die)
            cells[RUNS_PROGRAM] = True
        except ValueError:
            # A function has called the command from a side thread.
            pass
        try:
            yield
        finally:
            cells[RUNS_PROGRAM] = False


def current_parent() -> ProgramParent:
    return (
        _Worker(trial_api.current)
        if isinstance(trial_api.current, SupervisorConnection)
        else ProgramParent()
    )


def stacks_of_descendants(read_output: Callable[[], bytes]) -> bytes:
    """`read_output` gives what has been written since it was last called."""
    import psutil

    pythons = []
    # Were they running, the others would react to the first one's death.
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
    def __init__(self, host: ProgramParent, patterns: Mapping[str, re.Pattern[str]]) -> None:
        self._host = host
        self._patterns = patterns
        self._steps = StepAssembler(
            patterns, host.objectives, report=self._report, progressed=host.progressed
        )
        self._lines = LineSplitter(self._take_line)
        self._output = -1
        self._is_output_open = True
        self._poll = select.poll()
        self._tail = b""
        self._pid = 0
        self._code: int | None = None
        self._is_waiting = self._is_stopped = False
        self._ranks: set[int] = set()

    def run(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        *,
        is_python: bool,
        script: launch.PythonScript | None,
    ) -> dict[str, Any] | None:
        """Returns the values that came after the last step. `script` is for a warm start."""
        kernel_kills = resources.kernel_kills()
        with contextlib.ExitStack() as stack:
            switchboard = stack.enter_context(contextlib.closing(ReportServer()))
            trial = trial_api.get_context()
            facts = switchboard.facts(trial, self._host.objectives)
            variables = {**_usual_variables(), **variables, trial_api.TRIAL_VARIABLE: facts}
            # One stream for stdout and stderr keeps their order.
            self._output, theirs = launch.output_ends(through_terminal=not is_python)
            stack.callback(os.close, self._output)
            os.set_blocking(self._output, False)
            try:
                started = self._start(argv, variables, script, theirs)
            finally:
                os.close(theirs)
            exited = self._watch_for_exit(started, stack)
            stack.enter_context(self._host.on_kill(self._autopsy))
            self._follow(switchboard, exited)
        if self._is_stopped:
            raise StopTrial
        if self._code:
            raise failures.failure(self._code, self._tail, resources.kernel_kills() > kernel_kills)
        self._warn_of_what_never_came()
        return self._steps.open or None

    def _start(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        script: launch.PythonScript | None,
        output: int,
    ) -> launch.Started:
        if script is not None and self._host.is_warm:
            return launch.start_warm(script, argv, variables, output, self._host.leave)
        try:
            return launch.start_cold(argv, variables, output)
        except (OSError, ValueError) as error:
            raise ProgramFailed(f"cannot start {argv[0]!r}: {error}") from None

    def _watch_for_exit(self, started: launch.Started, stack: contextlib.ExitStack) -> int:
        """A descriptor that can be read once it has exited. Its output may outlive it."""
        self._pid = started.pid
        exited, signalling = os.pipe()

        def wait() -> None:
            self._code = started.wait()
            os.close(signalling)

        (waiter := threading.Thread(target=wait, daemon=True)).start()
        stack.callback(os.close, exited)
        stack.callback(waiter.join)
        stack.callback(lambda: tree.send(-self._pid) if self._code is None else None)
        return exited

    def _follow(self, switchboard: ReportServer, exited: int) -> None:
        calls, deadline = switchboard.socket.fileno(), math.inf
        for descriptor in (self._output, calls, exited):
            self._poll.register(descriptor, select.POLLIN)
        while self._code is None or self._is_output_open:
            # A shell dies of SIGTERM at once, while its child may still be saving.
            left = math.inf if self._is_stopped else deadline - time.monotonic()
            if left <= 0:
                break
            self._is_waiting = True
            ready = dict(self._poll.poll(None if left == math.inf else left * 1000))
            self._is_waiting = False
            if exited in ready:
                self._poll.unregister(exited)
                deadline = time.monotonic() + _LAST_OUTPUT_SECONDS
            self._read_output()
            if calls in ready:
                switchboard.take_call(self._answer)
        self._take_what_is_left()

    def _take_what_is_left(self) -> None:
        self._read_output()
        self._lines.end()
        self._steps.end_step()

    def _read_output(self) -> None:
        for _ in range(_READS_TO_EMPTY * self._is_output_open):
            if not (data := _read(self._output)):
                if data is not None:
                    self._poll.unregister(self._output)
                    self._is_output_open = False
                return
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            _pass_on(data)
            self._lines.feed(data)

    def _take_line(self, line: Line) -> None:
        if not self._is_stopped:
            self._steps.take_line(line)

    def _answer(self, call: Call) -> Reply:
        if call.function != "report":
            is_new = call.function == "new_checkpoint"
            folder = trial_api.new_checkpoint() if is_new else trial_api.get_checkpoint()
            return Reply(checkpoint=str(folder) if folder else None)
        self._ranks.add(call.rank)
        if call.rank == 0:
            self._steps.take_report(dict(call.metrics), call.checkpoint)
        return Reply()

    def _report(self, metrics: dict[str, Any], checkpoint: Any) -> None:
        if not self._is_stopped:
            try:
                trial_api.report(metrics, checkpoint=checkpoint)
            except StopTrial:
                self._is_stopped = True
                tree.send(-self._pid, signal.SIGTERM)

    def _autopsy(self) -> bytes:
        tree.send(-self._pid, signal.SIGSTOP)
        # Otherwise this has broken into the code that it would call.
        if self._is_waiting:
            self._take_what_is_left()
        return stacks_of_descendants(lambda: _read(self._output) or b"")

    def _warn_of_what_never_came(self) -> None:
        trial, steps = f"trial {trial_api.get_context().trial_id}", self._steps
        for name, text in steps.not_numbers.items():
            problem = (
                f"the pattern for {name!r} took {text!r:.100}, which is not a number; narrow its "
                r"group, as in (-?[\d.]+)"
            )
            if name in steps.never_matched:
                raise ProgramFailed(problem)
            self._host.warn(f"in {trial}, {problem}", topic=f"pattern {name}")
        for name in steps.never_matched:
            ending = "".join(f"\n  {line}" for line in failures.last_lines(self._tail, 8))
            self._host.warn(
                f"the pattern for {name!r}, {self._patterns[name].pattern}, matched nothing in "
                f"{trial}, "
                + (f"whose output ends:{ending}" if ending else "which printed nothing"),
                topic=f"pattern {name}",
            )
        for name in steps.given_twice:
            text = f"{name!r} comes by its pattern and by reports, so steps count twice; keep one"
            self._host.warn(text, topic=f"twice {name}")
        if self._ranks and 0 not in self._ranks:
            text = f"only rank 0's reports count, and in {trial} they came from {min(self._ranks)}"
            self._host.warn(text, topic="ranks")


@functools.cache
def _usual_variables() -> dict[str, str]:
    # torchrun takes its options' defaults from PET_ variables, and each slot needs its own port.
    port = os.environ.get("PET_MASTER_PORT") or str(unused_ports(1)[0])
    return {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", "PET_MASTER_PORT": port}


def _read(descriptor: int) -> bytes | None:
    """None if there is nothing yet, and nothing once every writer has gone."""
    try:
        return os.read(descriptor, _TAIL_BYTES)
    except BlockingIOError:
        return None
    except OSError:
        # That is how a terminal ends.
        return b""


def _pass_on(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]
