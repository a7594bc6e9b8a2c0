"""Runs one program to its end, and passes on its output and its reports."""

import contextlib
import functools
import os
import re
import select
import signal
import threading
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
from .scanning import Lines, Steps
from .switchboard import Switchboard

_TAIL_BYTES = 64 * 1024
_READS_TO_EMPTY = 64
"""Far more than a full pipe takes. A process that is left behind may write for ever."""


class Relay:
    def __init__(self, host: Host, patterns: Mapping[str, re.Pattern[str]]) -> None:
        self._host = host
        self._patterns = patterns
        self._steps = Steps(
            patterns, host.objectives, report=self._report, progressed=host.progressed
        )
        self._streams: dict[int, Lines] = {}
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
            with contextlib.ExitStack() as theirs:
                ends = [self._open_stream(tty, stack, theirs) for tty in (not is_python, False)]
                started = self._start(argv, variables, script, *ends)
            exited = self._watch_for_exit(started, stack)
            stack.enter_context(self._host.examined_by(self._autopsy))
            self._follow(switchboard, exited)
        if self._is_stopped:
            raise StopTrial
        if self._code:
            raise exits.failure(self._code, self._tail, memory.kernel_kills() > kernel_kills)
        self._warn_of_what_never_came()
        return self._steps.open or None

    def _open_stream(
        self, through_terminal: bool, ours: contextlib.ExitStack, theirs: contextlib.ExitStack
    ) -> int:
        readable, writable = starting.output_ends(through_terminal)
        ours.callback(os.close, readable)
        theirs.callback(os.close, writable)
        os.set_blocking(readable, False)
        self._streams[readable] = Lines(self._take_line)
        self._poll.register(readable, select.POLLIN)
        return writable

    def _start(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        script: starting.PythonScript | None,
        *ends: int,
    ) -> starting.Started:
        out, err = ends
        if script is not None and self._host.is_warm:
            return starting.start_warm(script, argv, variables, out, err, self._host.leave)
        try:
            return starting.start_cold(argv, variables, out, err)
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
        calls = switchboard.socket.fileno()
        self._poll.register(calls, select.POLLIN)
        self._poll.register(exited, select.POLLIN)
        # A shell dies of SIGTERM at once, while its child may still be saving.
        while self._code is None or (self._is_stopped and self._streams):
            self._is_waiting = True
            ready = dict(self._poll.poll())
            self._is_waiting = False
            if exited in ready:
                self._poll.unregister(exited)
            self._read_output()
            if calls in ready:
                switchboard.take_call(self._answer)
        self._read_output()
        for lines in self._streams.values():
            lines.end()
        self._steps.end_step()

    def _read_output(self) -> None:
        for descriptor, lines in list(self._streams.items()):
            for _ in range(_READS_TO_EMPTY):
                if (data := _read(descriptor)) is None:
                    break
                if not data:
                    self._poll.unregister(descriptor)
                    self._streams.pop(descriptor).end()
                    break
                self._tail = (self._tail + data)[-_TAIL_BYTES:]
                _pass_on(data)
                lines.feed(data)

    def _take_line(self, line: str, is_redrawn: bool) -> None:
        if not self._is_stopped:
            self._steps.take_line(line, is_redrawn)

    def _answer(self, call: Call) -> Reply:
        if call.metrics is None:
            folder = context.get_checkpoint()
            return Reply(checkpoint=str(folder) if folder else None)
        self._ranks.add(call.rank)
        if call.rank == 0:
            self._steps.take_report(call.metrics, call.checkpoint)
        return Reply()

    def _report(self, metrics: dict[str, Any], checkpoint: Any) -> None:
        if not self._is_stopped:
            try:
                context.report(metrics, checkpoint=checkpoint)
            except StopTrial:
                self._is_stopped = True
                tree.send(-self._pid, signal.SIGTERM)

    def _autopsy(self) -> bytes:
        def read() -> bytes:
            return b"".join(_read(descriptor) or b"" for descriptor in self._streams)

        tree.send(-self._pid, signal.SIGSTOP)
        # Otherwise this has broken into the code that it would call.
        if self._is_waiting:
            self._read_output()
            for lines in self._streams.values():
                lines.end()
            self._steps.end_step()
        return stacks_of_descendants(read)

    def _warn_of_what_never_came(self) -> None:
        trial = f"trial {context.get_context().trial_id}"
        for name in self._steps.never_matched:
            ending = "".join(f"\n  {line}" for line in exits.last_lines(self._tail, 8))
            self._host.warn(
                f"the pattern for {name!r}, {self._patterns[name].pattern}, matched nothing in "
                f"{trial}, "
                + (f"whose output ends:{ending}" if ending else "which printed nothing"),
                topic=f"pattern {name}",
            )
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
