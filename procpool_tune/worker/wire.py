"""Every message between the supervisor, a keeper, a template and a worker.

A message travels as its tag and its fields, which only this file packs and unpacks. What a worker
is sent is a pickle. All else is JSON, so that nothing that a trial writes is ever unpickled.

Settles who has a standby: its worker, which begins it, or the supervisor, which takes it back.

There is one ticket in a pipe for each, and a read is atomic.
"""

import json
import os
import pickle
import select
import socket
from collections import deque
from typing import Any, NamedTuple, get_args

from ..model.records import KillReason, Metrics
from ..model.status import Status
from ..system.internals import to_json
from ..system.ipc import Channel

_BYTES = 8

# From the supervisor to a keeper. A keeper passes `StartWorker` on to its template.


def issue_token(pipe: int, serial: int) -> None:
    os.write(pipe, serial.to_bytes(_BYTES))


def take_token(pipe: int) -> int | None:
    try:
        return int.from_bytes(os.read(pipe, _BYTES)) or None
    except BlockingIOError:
        return None


class StartWorker(NamedTuple):
    """The new worker's ends, as descriptors."""

    channel: int
    answers: int
    """Apart from the channel, so that a forked child that awaits one takes no assignment."""
    output: int
    tickets: int
    """A pipe with the serial of each standby. Whoever reads it has the say over that attempt."""

    def close(self) -> None:
        for descriptor in self:
            os.close(descriptor)


class KillWorker:
    pass


# From the supervisor to a worker.


class Assignment(NamedTuple):
    """One attempt at a trial. A worker runs these in the order that they were sent."""

    serial: int
    trial_id: int
    attempt: int
    seed: int
    params: dict[str, Any]
    given: bytes | None
    """A pickle, which may need the script's classes, and so is loaded after the function."""
    step: int
    checkpoint: str | None
    next_decision: float
    is_prefetched: bool = False


class Answer(NamedTuple):
    """To a report that waits."""

    serial: int
    step: int
    stop: bool
    next_decision: float


# From a worker to the supervisor. All but `LoadFailed` become the event of the same name,
# which has the same fields after its slot.


class Ready(NamedTuple):
    pid: int


class LoadFailed(NamedTuple):
    error: str


class Reported(NamedTuple):
    step: int
    metrics: Metrics
    checkpoint: tuple[str, int] | None
    waits: bool
    charged: int
    is_durable: bool = True


class Saving(NamedTuple):
    pass


class WindingDown(NamedTuple):
    pass


class ClockSwitched(NamedTuple):
    running: bool


class Finished(NamedTuple):
    status: Status
    duration: float
    result: Any
    error: str | None
    recycle: str | None
    signalled: bool
    gpu_error: bool
    peak_gpu_memory: int | None
    goes_on: bool = False
    is_last: bool = False
    import_seconds: float = 0.0
    exit_seconds: float = 0.0


class Imported(NamedTuple):
    digests: dict[str, str]


class Notice(NamedTuple):
    """A keeper sends these too."""

    text: str
    topic: str | None = None
    """Of those with one topic, only the first is shown."""


# From a keeper to the supervisor.


class Exited(NamedTuple):
    """The worker and all its descendants are gone."""

    code: int
    serial: int | None = None
    duration: float = 0.0
    kill_reason: KillReason | None = None
    stacks: str = ""


# From a template to its keeper.


class Forked(NamedTuple):
    """The worker has been forked. The board has its id, which changes with each new process."""


class Reaped(NamedTuple):
    code: int


class CannotFork(NamedTuple):
    reason: str
    is_the_worker: bool = False
    """Whether the template, having done the imports, goes on as the worker that was asked for."""
    libraries: list[str] | None = None
    """What a template of the libraries alone should import, if such a template is worth a try."""


KeeperMessage = StartWorker | KillWorker
ToWorker = Assignment | Answer
FromTrial = Reported | Saving | WindingDown | ClockSwitched | Finished
FromWorker = Ready | LoadFailed | FromTrial | Imported | Notice
FromKeeper = Exited | Notice
FromTemplate = Forked | Reaped | CannotFork
Upward = FromWorker | FromKeeper | FromTemplate

_UPWARD = {kind.__name__: kind for kind in get_args(Upward)}
_TO_WORKER = {kind.__name__: kind for kind in get_args(ToWorker)}
_START, _KILL = b"s", b"k"
"""An order is one byte, since that is what descriptors are attached to."""
_parse = json.JSONDecoder().raw_decode


def encode(message: Upward) -> bytes:
    return to_json((type(message).__name__, *message))


def decode(data: bytes) -> Upward:
    """Raises ValueError for what is no message. An enum arrives as its text."""
    try:
        tag, *fields = _parse(data.decode())[0]
        return _UPWARD[tag](*fields)  # type: ignore[no-any-return]
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"not a message: {data[:100]!r}") from error


def encode_for_worker(message: ToWorker) -> bytes:
    return pickle.dumps((type(message).__name__, *message))


class Inbox:
    """A worker's end of a channel. It gives one message at a time, and keeps those behind it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._arrived: deque[bytes] = deque()
        self._poll = select.poll()
        self._poll.register(channel.socket, select.POLLIN)

    @property
    def is_empty(self) -> bool:
        """Whether all that has been read from the socket has also been taken."""
        return not (self._arrived or self._channel.has_partial_message)

    def has_one_within(self, seconds: float) -> bool:
        return bool(self._arrived or self._poll.poll(seconds * 1000))

    def take(self) -> ToWorker:
        """Blocks. Raises EOFError when there will be no more."""
        if not self._arrived:
            self._arrived += self._channel.wait()
        tag, *fields = pickle.loads(self._arrived.popleft())
        return _TO_WORKER[tag](*fields)  # type: ignore[no-any-return]


def send_to_keeper(link: socket.socket, order: KeeperMessage) -> None:
    if isinstance(order, StartWorker):
        socket.send_fds(link, [_START], order)
    else:
        link.send(_KILL)


def receive_in_keeper(link: socket.socket) -> KeeperMessage | None:
    """None once the other end has closed."""
    try:
        tag, descriptors, _, _ = socket.recv_fds(link, 1, len(StartWorker._fields))
    except ConnectionError:
        return None
    if tag == _START:
        return StartWorker(*descriptors)
    return KillWorker() if tag == _KILL else None
