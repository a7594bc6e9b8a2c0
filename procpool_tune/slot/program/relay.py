"""Runs one program to its end, and passes on its output and its reports."""

import contextlib
import functools
import math
import os
import re
import select
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ...model.errors import ProgramFailed, StopTrial
from ...system import memory, tree
from ...system.ports import unused_ports
from ..worker import context
from ..worker.link import Call, Reply
from . import exits, starting
from .autopsy import stacks_of_descendants
from .host import Host
from .scanning import Line, Lines, Steps
from .switchboard import Switchboard

_TAIL_BYTES = 64 * 1024
_LAST_OUTPUT_SECONDS = 0.5
"""For what is still on its way through a helper, such as `tee`, when the program exits."""
_READS_TO_EMPTY = 64
"""Far more than a full pipe takes. A process that is left behind may write for ever."""


class Relay:
    def __init__(self, host: Host, patterns: Mapping[str, re.Pattern[str]]) -> None:
        self._host = host
        self._patterns = patterns
        self._steps = Steps(
            patterns, host.objectives, report=self._report, progressed=host.progressed
        )
        self._lines = Lines(self._take_line)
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
        script: starting.PythonScript | None,
    ) -> dict[str, Any] | None:
        """Returns the values that came after the last step. `script` is for a warm start."""
        kernel_kills = memory.kernel_kills()
        with contextlib.ExitStack() as stack:
            switchboard = stack.enter_context(contextlib.closing(Switchboard()))
            trial = context.get_context()
            facts = switchboard.facts(trial, self._host.objectives)
            variables = {**_usual_variables(), **variables, context.TRIAL_VARIABLE: facts}
            # One stream for stdout and stderr keeps their order.
            self._output, theirs = starting.output_ends(through_terminal=not is_python)
            stack.callback(os.close, self._output)
            os.set_blocking(self._output, False)
            try:
                started = self._start(argv, variables, script, theirs)
            finally:
                os.close(theirs)
            exited = self._watch_for_exit(started, stack)
            stack.enter_context(self._host.examined_by(self._autopsy))
            self._follow(switchboard, exited)
        if self._is_stopped:
            raise StopTrial
        if self._code:
            raise exits.failure(self._code, self._tail, memory.kernel_kills() > kernel_kills)
        self._warn_of_what_never_came()
        return self._steps.open or None

    def _start(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        script: starting.PythonScript | None,
        output: int,
    ) -> starting.Started:
        if script is not None and self._host.is_warm:
            return starting.start_warm(script, argv, variables, output, self._host.leave)
        try:
            return starting.start_cold(argv, variables, output)
        except (OSError, ValueError) as error:
            raise ProgramFailed(f"cannot start {argv[0]!r}: {error}") from None

    def _watch_for_exit(self, started: starting.Started, stack: contextlib.ExitStack) -> int:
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

    def _follow(self, switchboard: Switchboard, exited: int) -> None:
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
            folder = context.new_checkpoint() if is_new else context.get_checkpoint()
            return Reply(checkpoint=str(folder) if folder else None)
        self._ranks.add(call.rank)
        if call.rank == 0:
            self._steps.take_report(dict(call.metrics), call.checkpoint)
        return Reply()

    def _report(self, metrics: dict[str, Any], checkpoint: Any) -> None:
        if not self._is_stopped:
            try:
                context.report(metrics, checkpoint=checkpoint)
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
        trial, steps = f"trial {context.get_context().trial_id}", self._steps
        for name, text in steps.not_numbers.items():
            problem = (
                f"the pattern for {name!r} took {text!r:.100}, which is not a number; narrow its "
                r"group, as in (-?[\d.]+)"
            )
            if name in steps.never_matched:
                raise ProgramFailed(problem)
            self._host.warn(f"in {trial}, {problem}", topic=f"pattern {name}")
        for name in steps.never_matched:
            ending = "".join(f"\n  {line}" for line in exits.last_lines(self._tail, 8))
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
