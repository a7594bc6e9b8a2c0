"""The supervisor's end of one slot: its keeper, and the sockets and pipes to its current worker.

The supervisor has one thread for all its slots, and a worker may hang or die at any point. So
nothing here waits for a worker: each socket is non-blocking, and is read when the poller finds it
ready. Each `start` is followed by exactly one `Exited`, even if the keeper itself dies.

A template may run many processes, one after another, on the same sockets. The core sees them as one
worker: the next process's `Ready` only releases the result of the one before. The docstring of the
worker package has a diagram of the processes.
"""

import contextlib
import math
import os
import socket
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from .. import limits
from ..model import actions, events
from ..model.causes import Cause
from ..script_state.capture.pickling import pickle_given
from ..system import ipc, tree
from ..system.file_io import anonymous_file
from ..system.ipc import Channel, Poller
from ..system.launch import Spawned, with_hash_seed
from ..worker import keeper, wire
from ..worker.program_site import procpool_tune_gpu_mask as mask
from ..worker.program_site import procpool_tune_hooks as hooks
from ..worker.shared_state import SharedSlotState

_TAIL_BYTES = 2_000
_PIPE_BYTES = 64 * 1024
_READS_TO_EMPTY = 17
"""Enough reads to empty a pipe that its keeper has enlarged to 1 MiB."""

KEEPER_REPLY_SECONDS = 10.0
_SLOW_EXIT = (
    f"a trial's process was killed because its exit handlers took over {limits.EXIT_SECONDS:g} s. "
    "The trial's result stands. Do slow clean-up, such as wandb.finish(), inside fn."
)


class Log(Protocol):
    """Where one trial's output is written."""

    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...


class OutputReader:
    """Copies what a worker and its children print into the log of the trial that is running."""

    def __init__(
        self, poller: Poller, open_log: Callable[[int], Log], on_read: Callable[[], None]
    ) -> None:
        self._poller = poller
        self._open_log = open_log
        self._on_read = on_read
        self._pipe: int | None = None
        self._log: Log | None = None
        self._trial_id: int | None = None
        self.tail = b""
        """The last of the output, to show if the worker dies."""

    def open(self, when_readable: Callable[[], object]) -> int:
        """Make the pipe for a new worker, and return the worker's end."""
        self._pipe, theirs = os.pipe()
        os.set_blocking(self._pipe, False)
        self._poller.watch(self._pipe, when_readable)
        self.tail = b""
        return theirs

    def begin_log(self, trial_id: int) -> None:
        self._trial_id, self.tail = trial_id, b""

    def read(self) -> bool:
        """Read from the pipe once. Returns whether there may be more."""
        if self._pipe is None:
            return False
        try:
            data = os.read(self._pipe, _PIPE_BYTES)
        except BlockingIOError:
            return False
        self._on_read()
        if not data:
            self._poller.forget(self._pipe)
        elif self._trial_id is not None:
            self._log = self._log or self._open_log(self._trial_id)
            self._log.write(data)
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return len(data) == _PIPE_BYTES

    def end_log(self, is_all_read: bool = False) -> None:
        # The trial's output is all in the pipe by now. The reads are bounded, so that a child
        # that goes on writing cannot hold up the supervisor.
        for _ in range(0 if is_all_read else _READS_TO_EMPTY):
            if not self.read():
                break
        if self._log is not None:
            self._log.close()
        self._log = self._trial_id = None

    def close(self) -> None:
        self.end_log()
        if self._pipe is not None:
            self._poller.forget(self._pipe)
            os.close(self._pipe)
            self._pipe = None


class SlotEnvironment(NamedTuple):
    """What the slots on one machine have in common."""

    job: int
    """The descriptor of the job, which holds the function and the options."""
    root: str
    sweep: str
    """Marks the processes, so that a resumed sweep can find any that are left."""
    env: dict[str, str]
    poller: Poller
    emit: Callable[[events.Event], None]
    open_log: Callable[[int], Log]
    leases: Callable[[events.SlotSpec], list[int]]
    """Returns the descriptors of a slot's GPU leases, for its keeper to hold too."""


class SlotProcess:
    """The supervisor's handle on one slot. It starts the keeper when a worker is first needed."""

    def __init__(self, id: int, spec: events.SlotSpec, environment: SlotEnvironment) -> None:
        self.id = id
        self.spec = spec
        self._shared = environment
        self._marker = f"{environment.sweep} {os.urandom(8).hex()}"
        self._shared_state: SharedSlotState | None = None
        self._keeper: Spawned | None = None
        self._control: Channel | None = None
        self._channel: Channel | None = None
        self._answers: Channel | None = None
        self._output = OutputReader(environment.poller, environment.open_log, self._count_read)
        self._claim_tokens: tuple[int, ...] = ()
        self._serial = 0
        self._prefetched: events.Assignment | None = None
        self._has_unsent_bytes = False
        self._load_error: str | None = None
        self._last_result: events.Finished | None = None
        """The result of a worker's last trial. It is kept back until the worker has exited, so that
        the trial's log and files are whole."""
        self._last_result_at = 0.0
        self.has_worker = False
        self.is_idle = False
        self.force_at = math.inf
        """When to stop waiting for the keeper to answer a kill."""

    @property
    def session_id(self) -> int:
        """The id of the POSIX session that the slot's processes are in, or 0 if there are none."""
        return self._keeper.process.pid if self._keeper else 0

    def start(self) -> None:
        """Make new sockets and pipes, and ask the keeper for a worker that uses them."""
        ours, channel = socket.socketpair()
        our_answers, answers = socket.socketpair()
        output, self._claim_tokens = self._output.open(self._read_output), ipc.nonblocking()
        descriptors = wire.StartWorker(
            channel.detach(), answers.detach(), output, os.dup(self._claim_tokens[0])
        )
        ours.setblocking(False)
        our_answers.setblocking(False)
        self._channel = Channel(ours, longest=limits.REPORT_BYTES + 2**20)
        self._answers = Channel(our_answers)
        self.has_worker, self._load_error = True, None
        self._shared.poller.watch(ours.fileno(), self._read_from_worker)
        try:
            control = self._control or self._start_keeper(output)
            # A keeper that has just died is noticed by `_read_from_keeper`.
            with contextlib.suppress(ConnectionError):
                wire.send_to_keeper(control.socket, descriptors)
        finally:
            descriptors.close()

    def assign(self, assignment: events.Assignment) -> None:
        self._begin(assignment)
        self._send(assignment, is_prefetched=False)

    def prefetch(self, assignment: events.Assignment) -> None:
        """Send a busy worker its next assignment. worker/prefetch.py explains the claim token."""
        if self._claim_tokens:
            self._prefetched = assignment
            wire.issue_token(self._claim_tokens[1], assignment.serial)
            self._send(assignment, is_prefetched=True)

    def cancel_prefetch(self) -> None:
        """Take the prefetched assignment back, unless the worker has claimed it."""
        # Until the worker has begun its present attempt, the token in the pipe may be that one's.
        has_begun = self._shared_state is not None and self._shared_state.serial == self._serial
        if self._prefetched and has_begun and wire.take_token(self._claim_tokens[0]):
            self._prefetched = None
            self._shared.emit(events.PrefetchCancelled(self.id))

    def _begin(self, assignment: events.Assignment) -> None:
        self._output.begin_log(assignment.trial_id)
        self._serial, self.is_idle = assignment.serial, False

    def _send(self, assignment: events.Assignment, is_prefetched: bool) -> None:
        given = pickle_given(assignment.given) if assignment.given else None
        message = assignment._replace(given=given, is_prefetched=is_prefetched)
        channel = self._channel
        if channel and not channel.send(wire.encode_for_worker(message)):
            self._has_unsent_bytes = True
            self._shared.poller.watch(channel.socket.fileno(), self._read_from_worker, write=True)

    def answer(self, answer: actions.Answer) -> None:
        # The reply to a query can be larger than the socket has room for.
        if self._answers is not None and not self._answers.send(wire.encode_for_worker(answer)):
            self._shared.poller.watch(self._answers.socket.fileno(), self._send_rest, write=True)

    def _send_rest(self) -> None:
        if self._answers is not None and self._answers.flush():
            self._shared.poller.forget(self._answers.socket.fileno())

    def retire(self) -> None:
        """Let the worker exit in good order, by closing the stream of its assignments."""
        if self._channel is not None:
            with contextlib.suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if self.has_worker and self._control is not None:
            self.force_at = min(self.force_at, time.monotonic() + KEEPER_REPLY_SECONDS)
            with contextlib.suppress(OSError):
                wire.send_to_keeper(self._control.socket, wire.KillWorker())

    def let_keeper_exit(self) -> None:
        """Close our side of the keeper's socket. The keeper then kills what is left, and exits."""
        if self._control is not None:
            with contextlib.suppress(OSError):
                self._control.socket.shutdown(socket.SHUT_WR)

    @property
    def has_keeper(self) -> bool:
        return self._keeper is not None

    def end_keeper(self, grace: float = 0.0) -> None:
        """End a keeper that has closed its socket or does not answer, and all that it leaves."""
        if self._keeper is None or self._control is None:
            # A launch that failed leaves the worker's pipes open.
            return self._worker_gone(events.Exited(self.id, -1))
        self._shared.poller.forget(self._control.socket.fileno())
        self._control.close()
        session_id, code = self.session_id, self._keeper.end(grace)
        self._keeper = self._control = self._shared_state = None
        # The worker dies with its keeper, but its children have nobody left to kill them.
        if code:
            tree.kill_strays(session_id, self._marker)
        self._worker_gone(events.Exited(self.id, code))

    def _start_keeper(self, output: int) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            on_failure.callback(ours.close)
            state_file = anonymous_file("procpool_tune-slot")
            always.callback(os.close, state_file)
            self._shared_state = SharedSlotState.mapped(state_file)
            descriptors = (theirs.fileno(), self._shared.job, state_file)
            self._keeper = Spawned(
                keeper.main,
                (*descriptors, self._shared.root, self.spec.gpus),
                name=f"procpool_tune-{self.id}",
                env=self._variables(),
                fds=(*descriptors, *self._shared.leases(self.spec)),
                output=output,
            )
            on_failure.pop_all()
        ours.setblocking(False)
        self._control = Channel(ours)
        self._shared.poller.watch(ours.fileno(), self._read_from_keeper)
        return self._control

    def _variables(self) -> dict[str, str]:
        """Return the environment variables for the slot's processes."""
        env = {**self._shared.env, **self.spec.env, tree.MARKER: self._marker}
        # Drop the variables of an outer sweep's slot, in case a trial runs a sweep of its own.
        outer = (mask.SLOT_PREFIX, hooks.ADDRESS_VARIABLE, hooks.ARGUMENTS_VARIABLE)
        env = {name: value for name, value in env.items() if not name.startswith(outer)}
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
            self._handle(wire.decode(message, self.id))

    def _read_from_worker(self) -> bool:
        """Handle the messages that have arrived. Returns whether there may be more."""
        channel = self._channel
        if channel is None:
            return False
        if self._has_unsent_bytes and channel.flush():
            self._has_unsent_bytes = False
            self._shared.poller.watch(channel.socket.fileno(), self._read_from_worker)
        try:
            for message in channel.receive():
                self._handle(wire.decode(message, self.id))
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

    def _handle(self, message: wire.Upward) -> None:
        match message:
            case events.Reported():
                self._shared.emit(message)
            case events.Finished() if message.is_last:
                self._last_result, self._last_result_at = message, time.monotonic()
            case events.Finished():
                self._end_attempt(begins_prefetched=message.begins_prefetched)
                self._shared.emit(message)
            case events.Ready() if self._last_result:
                # The template has started the next process on the same sockets.
                self._end_attempt(begins_prefetched=False)
                self._emit_last_result(recycle=None)
            case events.Ready():
                self._end_attempt(begins_prefetched=False)
                self._shared.emit(message)
            case events.Exited():
                self._worker_gone(message)
            case wire.LoadFailed():
                self._load_error = message.error
            case wire.Forked() | wire.Reaped() | wire.CannotFork():
                raise ValueError(f"{message} is not for the supervisor")
            case _:
                self._shared.emit(message)

    def _end_attempt(self, begins_prefetched: bool) -> None:
        prefetched, self._prefetched = self._prefetched if begins_prefetched else None, None
        self._output.end_log(is_all_read=prefetched is not None)
        self.is_idle = True
        if prefetched is not None:
            self._begin(prefetched)

    def _emit_last_result(self, recycle: str | None) -> None:
        result, self._last_result = self._last_result, None
        assert result is not None
        result = result._replace(
            recycle=recycle, exit_seconds=time.monotonic() - self._last_result_at
        )
        self._shared.emit(result)

    def _read_output(self) -> None:
        # The output may be the prefetched attempt's already. If so, a `Finished` is waiting, which
        # must be read first to switch logs.
        while self._prefetched and self._read_from_worker():
            pass
        self._output.read()

    def _count_read(self) -> None:
        if self._shared_state is not None:
            self._shared_state.output_reads += 1

    def _close_channel(self) -> None:
        if self._channel is not None:
            self._shared.poller.forget(self._channel.socket.fileno())
            self._channel.close()
            self._channel, self._has_unsent_bytes = None, False
        if self._answers is not None:
            self._shared.poller.forget(self._answers.socket.fileno())
            self._answers.close()
            self._answers = None

    def _worker_gone(self, exit: events.Exited) -> None:
        """Read all that the worker sent before it went, close its pipes, and emit its `Exited`."""
        if not self.has_worker:
            return
        while self._read_from_worker():
            pass
        self._close_channel()
        self._output.close()
        for end in self._claim_tokens:
            os.close(end)
        self._claim_tokens, self._prefetched = (), None
        self.has_worker, self.is_idle, self.force_at = False, False, math.inf
        if self._last_result:
            self._emit_last_result(recycle=events.NEW_PROCESS)
            if exit.kill_reason == Cause.OUTSIDE_THE_TRIAL:
                self._shared.emit(
                    events.Notice(f"{_SLOW_EXIT}\n{exit.stacks}".strip(), "slow exit")
                )
        event = exit._replace(
            kill_reason=exit.kill_reason and Cause(exit.kill_reason),
            output=self._output.tail.decode(errors="replace"),
            load_error=self._load_error,
        )
        self._shared.emit(event)
