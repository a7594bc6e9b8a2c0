"""The supervisor's end of one slot: its keeper, and the pipes to its current worker."""

import contextlib
import math
import os
import socket
import time
from collections.abc import Callable
from typing import NamedTuple, get_args

from .. import limits
from ..model import events as m
from ..model import orders
from ..model.records import Verdict
from ..shipping.pickling import pickle_given
from ..slot import tickets, wire
from ..slot.board import OUTPUT_READS, SERIAL, Board
from ..slot.keeper import entry
from ..slot.startup import procpool_tune_gpu_mask as mask
from ..system import pipes, tree
from ..system.channel import Channel
from ..system.hashing import with_hash_seed
from ..system.launch import Spawned
from ..system.poller import Poller
from .output import Log, Output

KEEPER_REPLY_SECONDS = 10.0
_SLOW_EXIT = (
    f"a trial's process was killed because its exit handlers took over {limits.EXIT_SECONDS:g} s. "
    "The trial's result stands. Do slow clean-up, such as wandb.finish(), inside fn."
)
_EVENTS = {kind: getattr(m, kind.__name__) for kind in (wire.Ready, *get_args(wire.FromTrial))}


class Host(NamedTuple):
    """What the slots on one machine have in common."""

    job: int
    root: str
    sweep: str
    """Marks the processes, so that a resumed sweep can find any that are left."""
    env: dict[str, str]
    poller: Poller
    emit: Callable[[m.Event], None]
    open_log: Callable[[int], Log]
    leases: Callable[[m.SlotSpec], list[int]]


class SlotProcess:
    def __init__(self, id: int, spec: m.SlotSpec, host: Host) -> None:
        self.id = id
        self.spec = spec
        self._host = host
        self._marker = f"{host.sweep} {os.urandom(8).hex()}"
        self._board: Board | None = None
        self._keeper: Spawned | None = None
        self._control: Channel | None = None
        self._channel: Channel | None = None
        self._answers: Channel | None = None
        self._output = Output(host.poller, host.open_log, self._count_read)
        self._tickets: tuple[int, ...] = ()
        self._serial = 0
        self._standby: m.Assignment | None = None
        self._backlog = False
        self._load_error: str | None = None
        self._last_result: wire.Finished | None = None
        """Kept back until its process has exited, so that the trial's log and files are whole."""
        self._last_result_at = 0.0
        self.has_worker = False
        self.is_idle = False
        self.force_at = math.inf
        """When to stop waiting for the keeper to answer a kill."""

    @property
    def session(self) -> int:
        """The session that the slot's processes are in."""
        return self._keeper.process.pid if self._keeper else 0

    def start(self) -> None:
        ours, channel = socket.socketpair()
        answering, answers = socket.socketpair()
        output, self._tickets = self._output.open(self._read_output), pipes.nonblocking()
        ends = wire.StartWorker(
            channel.detach(), answers.detach(), output, os.dup(self._tickets[0])
        )
        ours.setblocking(False)
        answering.setblocking(False)
        self._channel = Channel(ours, longest=limits.REPORT_BYTES + 2**20)
        self._answers = Channel(answering)
        self.has_worker, self._load_error = True, None
        self._host.poller.watch(ours.fileno(), self._read_from_worker)
        try:
            control = self._control or self._start_keeper(output)
            # A keeper that has just died is noticed by `_read_from_keeper`.
            with contextlib.suppress(ConnectionError):
                wire.send_order(control.socket, ends)
        finally:
            ends.close()

    def assign(self, assignment: m.Assignment) -> None:
        self._begin(assignment)
        self._send(assignment, is_standby=False)

    def stand_by(self, assignment: m.Assignment) -> None:
        if self._tickets:
            self._standby = assignment
            tickets.issue(self._tickets[1], assignment.serial)
            self._send(assignment, is_standby=True)

    def stand_down(self) -> None:
        # Until the worker has begun its present attempt, the ticket in the pipe may be that one's.
        has_begun = self._board is not None and self._board.cells[SERIAL] == self._serial
        if self._standby and has_begun and tickets.take(self._tickets[0]):
            self._standby = None
            self._host.emit(m.StoodDown(self.id))

    def _begin(self, assignment: m.Assignment) -> None:
        self._output.begin_log(assignment.trial_id)
        self._serial, self.is_idle = assignment.serial, False

    def _send(self, assignment: m.Assignment, is_standby: bool) -> None:
        message = wire.Assignment._make((*assignment, is_standby))
        if assignment.given:
            message = message._replace(given=pickle_given(assignment.given))
        channel = self._channel
        if channel and not channel.send(wire.encode_for_worker(message)):
            self._backlog = True
            self._host.poller.watch(channel.socket.fileno(), self._read_from_worker, write=True)

    def answer(self, command: orders.Answer) -> None:
        answer = wire.Answer(command.serial, command.step, command.stop, command.next_decision)
        if self._answers is not None:
            # Each is small and awaited, so the socket always has room.
            self._answers.send(wire.encode_for_worker(answer))

    def retire(self) -> None:
        if self._channel is not None:
            with contextlib.suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if self.has_worker and self._control is not None:
            self.force_at = min(self.force_at, time.monotonic() + KEEPER_REPLY_SECONDS)
            with contextlib.suppress(OSError):
                wire.send_order(self._control.socket, wire.KillWorker())

    def dismiss_keeper(self) -> None:
        """It kills whatever is left, and exits."""
        if self._control is not None:
            with contextlib.suppress(OSError):
                self._control.socket.shutdown(socket.SHUT_WR)

    @property
    def has_keeper(self) -> bool:
        return self._keeper is not None

    def end_keeper(self, grace: float = 0.0) -> None:
        """For a keeper that has closed its socket, or does not answer."""
        if self._keeper is None or self._control is None:
            # A launch that failed leaves the worker's pipes open.
            return self._worker_gone(wire.Exited(-1))
        self._host.poller.forget(self._control.socket.fileno())
        self._control.close()
        session, code = self.session, self._keeper.end(grace)
        self._keeper = self._control = self._board = None
        # The worker dies with its keeper, but its children have nobody left to kill them.
        if code:
            tree.kill_strays(session, self._marker)
        self._worker_gone(wire.Exited(code))

    def _start_keeper(self, output: int) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            on_failure.callback(ours.close)
            self._board = board = Board()
            always.callback(os.close, board.descriptor)
            descriptors = (theirs.fileno(), self._host.job, board.descriptor)
            self._keeper = Spawned(
                entry.keep,
                (*descriptors, self._host.root, self.spec.gpus),
                name=f"procpool_tune-{self.id}",
                env=self._environment(),
                fds=(*descriptors, *self._host.leases(self.spec)),
                output=output,
            )
            on_failure.pop_all()
        ours.setblocking(False)
        self._control = Channel(ours)
        self._host.poller.watch(ours.fileno(), self._read_from_keeper)
        return self._control

    def _environment(self) -> dict[str, str]:
        env = {**self._host.env, **self.spec.env, tree.MARKER: self._marker}
        # Those of an outer sweep, when a trial runs a sweep of its own.
        env = {name: value for name, value in env.items() if not name.startswith(mask.SLOT_PREFIX)}
        if any(name in env for name in mask.MASKS):
            env |= mask.slot_variables(env)
            # With this, `torch.cuda.is_available()` starts no driver, so a template can be forked.
            env.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        return with_hash_seed(env)

    def _read_from_keeper(self) -> None:
        assert self._control is not None
        try:
            messages = self._control.receive()
        except BlockingIOError:
            return
        except EOFError:
            return self.end_keeper(grace=1.0)
        for message in messages:
            self._take(wire.decode(message))

    def _read_from_worker(self) -> bool:
        """Returns whether there may be more to hear."""
        channel = self._channel
        if channel is None:
            return False
        if self._backlog and channel.flush():
            self._backlog = False
            self._host.poller.watch(channel.socket.fileno(), self._read_from_worker)
        try:
            for message in channel.receive():
                self._take(wire.decode(message))
            return True
        except BlockingIOError:
            return False
        except EOFError:
            pass
        except ValueError:
            self._output.tail += b"\n[it wrote to a descriptor that belongs to procpool_tune]"
            self.kill()
        self._close_channel()
        return False

    def _take(self, message: wire.Upward) -> None:
        if type(message) is wire.Finished and message.is_last:
            self._last_result, self._last_result_at = message, time.monotonic()
        elif type(message) is wire.Ready and self._last_result:
            # The template has started the next process on the same sockets.
            self._output.end_log()
            self._standby, self.is_idle = None, True
            self._emit_last_result(recycle=None)
        elif event := _EVENTS.get(type(message)):
            if event is m.Finished or event is m.Ready:
                standby, self._standby = self._standby, None
                standby = (
                    standby if isinstance(message, wire.Finished) and message.goes_on else None
                )
                self._output.end_log(is_all_read=standby is not None)
                self.is_idle = True
                if standby is not None:
                    self._begin(standby)
            self._host.emit(event(self.id, *message))
        elif isinstance(message, wire.Imported):
            self._host.emit(m.Imported(message.digests))
        elif isinstance(message, wire.Notice):
            self._host.emit(m.Notice(*message))
        elif isinstance(message, wire.LoadFailed):
            self._load_error = message.error
        elif isinstance(message, wire.Exited):
            self._worker_gone(message)
        else:
            raise ValueError(f"{message} is not for the supervisor")

    def _emit_last_result(self, recycle: str | None) -> None:
        result, self._last_result = self._last_result, None
        assert result is not None
        result = result._replace(
            recycle=recycle, exit_seconds=time.monotonic() - self._last_result_at
        )
        self._host.emit(_EVENTS[wire.Finished](self.id, *result))

    def _read_output(self) -> None:
        # What is in the pipe may be the standby's already.
        while self._standby and self._read_from_worker():
            pass
        self._output.read()

    def _count_read(self) -> None:
        if self._board is not None:
            self._board.cells[OUTPUT_READS] += 1

    def _close_channel(self) -> None:
        if self._channel is not None:
            self._host.poller.forget(self._channel.socket.fileno())
            self._channel.close()
            self._channel, self._backlog = None, False
        if self._answers is not None:
            self._answers.close()
            self._answers = None

    def _worker_gone(self, exit: wire.Exited) -> None:
        if not self.has_worker:
            return
        while self._read_from_worker():
            pass
        self._close_channel()
        self._output.close()
        for end in self._tickets:
            os.close(end)
        self._tickets, self._standby = (), None
        self.has_worker, self.is_idle, self.force_at = False, False, math.inf
        if self._last_result:
            self._emit_last_result(recycle=m.NEW_PROCESS)
            if exit.verdict == Verdict.OUTSIDE_THE_TRIAL:
                self._host.emit(m.Notice(f"{_SLOW_EXIT}\n{exit.stacks}".strip(), "slow exit"))
        event = m.Exited(
            slot=self.id,
            code=exit.code,
            serial=exit.serial,
            duration=exit.duration,
            verdict=exit.verdict and Verdict(exit.verdict),
            stacks=exit.stacks,
            output=self._output.tail.decode(errors="replace"),
            load_error=self._load_error,
        )
        self._host.emit(event)
