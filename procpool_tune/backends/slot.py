"""The supervisor's end of one slot: its keeper, and the pipes to its current worker."""

import contextlib
import json
import math
import os
import pickle
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ..model import limits
from ..model import messages as m
from ..model.errors import SweepError
from ..shipping.pickling import dumps
from ..slot import protocol
from ..slot.keeper import entry
from ..system import tree
from ..system.channel import Channel
from ..system.launch import Spawned
from ..system.poller import Poller

KEEPER_PATIENCE_SECONDS = 10.0
_TAIL_BYTES = 2_000
_PIPE_BYTES = 64 * 1024
_decode = json.JSONDecoder().raw_decode


class Log(Protocol):
    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...


class Host(NamedTuple):
    """What the slots on one machine have in common."""

    job: int
    root: str
    env: dict[str, str]
    poller: Poller
    emit: Callable[[m.Event], None]
    open_log: Callable[[int], Log]


class SlotProcess:
    def __init__(self, id: int, spec: m.SlotSpec, host: Host) -> None:
        self.id = id
        self.spec = spec
        self._host = host
        self._marker = os.urandom(8).hex()
        self._keeper: Spawned | None = None
        self._control: Channel | None = None
        self._channel: Channel | None = None
        self._output: int | None = None
        self._backlog = False
        self._tail = b""
        self._log: Log | None = None
        self._trial_id: int | None = None
        self._load_error: str | None = None
        self.has_worker = False
        self.is_idle = False
        self.force_at = math.inf
        """When to stop waiting for the keeper to answer a kill."""

    @property
    def session(self) -> int:
        """The session that the slot's processes are in."""
        return self._keeper.process.pid if self._keeper else 0

    def start(self) -> None:
        ours, theirs = socket.socketpair()
        self._output, output = os.pipe()
        os.set_blocking(self._output, False)
        ours.setblocking(False)
        self._channel = Channel(ours, longest=limits.REPORT_BYTES + 2**20)
        self.has_worker, self._tail, self._load_error = True, b"", None
        self._host.poller.watch(ours.fileno(), self._hear_worker)
        self._host.poller.watch(self._output, self._read_output)
        try:
            control = self._control or self._start_keeper(output)
            # A keeper that has just died is noticed by `_hear_keeper`.
            with contextlib.suppress(ConnectionError):
                socket.send_fds(control.socket, [protocol.START], [theirs.fileno(), output])
        finally:
            theirs.close()
            os.close(output)

    def assign(self, assignment: m.Assignment) -> None:
        if assignment.given:
            assignment = assignment._replace(given=pickle_given(assignment.given))
        self._trial_id, self._tail, self.is_idle = assignment.trial_id, b"", False
        self.send(tuple(assignment))

    def send(self, message: tuple[Any, ...]) -> None:
        if self._channel is not None and not self._channel.send(pickle.dumps(message)):
            self._backlog = True
            self._host.poller.watch(self._channel.socket.fileno(), self._hear_worker, write=True)

    def retire(self) -> None:
        if self._channel is not None:
            with contextlib.suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if self.has_worker and self._control is not None:
            self.force_at = min(self.force_at, time.monotonic() + KEEPER_PATIENCE_SECONDS)
            with contextlib.suppress(OSError):
                self._control.socket.send(protocol.KILL)

    def dismiss_keeper(self) -> None:
        """It kills whatever is left, and exits."""
        if self._control is not None:
            with contextlib.suppress(OSError):
                self._control.socket.shutdown(socket.SHUT_WR)

    @property
    def has_keeper(self) -> bool:
        return self._keeper is not None

    def end_keeper(self, patience: float = 0.0) -> None:
        """For a keeper that has closed its socket, or does not answer."""
        if self._keeper is None or self._control is None:
            return
        self._host.poller.forget(self._control.socket.fileno())
        self._control.close()
        session, code = self.session, self._keeper.end(patience)
        self._keeper = self._control = None
        # The worker dies with its keeper, but its children have nobody left to kill them.
        deadline = time.monotonic() + 2
        while code and tree.kill_strays(session, self._marker) and time.monotonic() < deadline:
            time.sleep(0.005)
        self._worker_gone(code)

    def _start_keeper(self, output: int) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs:
            self._keeper = Spawned(
                entry.keep,
                (theirs.fileno(), self._host.job, self._host.root, self.spec.gpus),
                name=f"procpool_tune-{self.id}",
                env={**self._host.env, **self.spec.env, tree.MARKER: self._marker},
                fds=(theirs.fileno(), self._host.job),
                output=output,
            )
        ours.setblocking(False)
        self._control = Channel(ours)
        self._host.poller.watch(ours.fileno(), self._hear_keeper)
        return self._control

    def _hear_keeper(self) -> None:
        assert self._control is not None
        try:
            messages = self._control.receive()
        except BlockingIOError:
            return
        except EOFError:
            return self.end_keeper(patience=1.0)
        for kind, *fields in map(json.loads, messages):
            if kind == "exited":
                self._worker_gone(*fields)
            else:
                self._host.emit(m.Notice(f"warm_start fell back to cold starts: {fields[0]}"))

    def _hear_worker(self) -> bool:
        """Returns whether there may be more to hear."""
        channel = self._channel
        if channel is None:
            return False
        if self._backlog and channel.flush():
            self._backlog = False
            self._host.poller.watch(channel.socket.fileno(), self._hear_worker)
        try:
            for message in channel.receive():
                self._take(*_decode(message.decode())[0])
            return True
        except BlockingIOError:
            return False
        except EOFError:
            pass
        except (ValueError, TypeError, RecursionError):
            self._tail += b"\n[it wrote to a descriptor that belongs to procpool_tune]"
            self.kill()
        self._close_channel()
        return False

    def _take(self, kind: str, *fields: Any) -> None:
        emit = self._host.emit
        if kind == "report":
            emit(m.Reported(self.id, *fields))
        elif kind == "end":
            self._end_log()
            self.is_idle = True
            emit(m.Finished(self.id, *fields))
        elif kind == "ready":
            self._end_log()
            self.is_idle = True
            emit(m.Ready(self.id, *fields))
        elif kind == "clock":
            emit(m.ClockSwitched(self.id, *fields))
        elif kind == "notice":
            emit(m.Notice(*fields))
        elif kind == "code":
            emit(m.Imported(*fields))
        elif kind == "broken":
            (self._load_error,) = fields
        else:
            raise ValueError(kind)

    def _read_output(self) -> bool:
        """Returns whether there may be more to read."""
        if self._output is None:
            return False
        try:
            data = os.read(self._output, _PIPE_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._host.poller.forget(self._output)
        elif self._trial_id is not None:
            self._log = self._log or self._host.open_log(self._trial_id)
            self._log.write(data)
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return len(data) == _PIPE_BYTES

    def _end_log(self) -> None:
        # The trial's output is all in the pipe by now. A child that still writes cannot hold us.
        for _ in range(16):
            if not self._read_output():
                break
        if self._log is not None:
            self._log.close()
        self._log = self._trial_id = None

    def _close_channel(self) -> None:
        if self._channel is not None:
            self._host.poller.forget(self._channel.socket.fileno())
            self._channel.close()
            self._channel, self._backlog = None, False

    def _worker_gone(
        self,
        code: int,
        serial: int | None = None,
        duration: float = 0.0,
        verdict: str | None = None,
        stacks: str = "",
    ) -> None:
        if not self.has_worker:
            return
        while self._hear_worker():
            pass
        self._close_channel()
        self._end_log()
        if self._output is not None:
            self._host.poller.forget(self._output)
            os.close(self._output)
        self._output, self.has_worker, self.is_idle, self.force_at = None, False, False, math.inf
        output = self._tail.decode(errors="replace")
        self._host.emit(
            m.Exited(self.id, code, serial, duration, verdict, stacks, output, self._load_error)
        )


def pickle_given(given: Any) -> bytes:
    if isinstance(given, bytes):
        return given
    try:
        return dumps(given)
    except Exception as error:
        names = ", ".join(map(repr, given))
        raise SweepError(
            f"space: cannot send what was computed for {names}: {error}. Put a name in the "
            "space, and make the object from it inside fn."
        ) from error
