"""The messages between the supervisor, a keeper, a template and a worker, and their encoding.

Most messages are the core's own events and actions, which `model` declares. This file declares only
those that the core never sees. A message travels as its class's name, followed by its fields.

What a worker is sent is a pickle. What it sends is JSON, so that the supervisor never unpickles
anything that a trial could have written.

Claim tokens travel through a pipe of their own. prefetch.py explains what they are for.
"""

import json
import os
import pickle
import select
import socket
from collections import deque
from typing import NamedTuple, get_args

from ..model import actions, events
from ..system.internals import to_json
from ..system.ipc import Channel

OWN_SLOT = -1
"""What a process writes in an event's `slot`. The receiver knows the sender, and fills it in."""

_TOKEN_BYTES = 8


class StartWorker(NamedTuple):
    """Asks a keeper, which may in turn ask its template, for a worker with these descriptors."""

    channel: int
    """The socket that carries assignments to the worker, and its events back."""
    answers: int
    """The socket for answers to reports. It is separate from `channel`, so that a trial's forked
    child cannot take an assignment while it waits for an answer."""
    output: int
    """The pipe that becomes the worker's standard output and error."""
    claim_tokens: int
    """The pipe that holds the claim token of each prefetched assignment."""

    def close(self) -> None:
        for descriptor in self:
            os.close(descriptor)


class KillWorker:
    """Asks a keeper to kill its worker, and every process that the worker started."""


class LoadFailed(NamedTuple):
    """Tells the supervisor that a worker could not load the user's function, and will exit."""

    error: str


class Forked(NamedTuple):
    """Tells a keeper that its template has forked a worker. The shared state has the pid."""


class Reaped(NamedTuple):
    """Tells a keeper the exit code of its template's worker."""

    code: int


class CannotFork(NamedTuple):
    """Tells a keeper that its template is not safe to fork."""

    reason: str
    is_the_worker: bool = False
    """Whether the template, having done the imports, goes on as the worker that was asked for."""
    libraries: list[str] | None = None
    """What a template of the libraries alone should import, if such a template is worth a try."""


KeeperMessage = StartWorker | KillWorker
ToWorker = events.Assignment | actions.Answer
FromWorker = (
    events.Ready
    | LoadFailed
    | events.Reported
    | events.Saving
    | events.TrainingStopped
    | events.ClockSwitched
    | events.Queried
    | events.Finished
    | events.CodeChecksums
    | events.Notice
)
FromKeeper = events.Exited | events.Notice
FromTemplate = Forked | Reaped | CannotFork
Upward = FromWorker | FromKeeper | FromTemplate
"""A message that travels towards the supervisor."""

_UPWARD: dict[str, type[Upward]] = {kind.__name__: kind for kind in get_args(Upward)}
_TO_WORKER: dict[str, type[ToWorker]] = {kind.__name__: kind for kind in get_args(ToWorker)}
_WITH_SLOT = {name for name, kind in _UPWARD.items() if kind._fields[:1] == ("slot",)}
_START, _KILL = b"s", b"k"
"""A message to a keeper is a single byte, since descriptors travel attached to a byte."""
_parse = json.JSONDecoder().raw_decode


def encode(message: Upward) -> bytes:
    return to_json((type(message).__name__, *message))


def decode(data: bytes, slot: int = OWN_SLOT) -> Upward:
    """Return the message that came from `slot`, or raise ValueError. Enums arrive as text."""
    try:
        name, *fields = _parse(data.decode())[0]
        if name in _WITH_SLOT:
            fields[0] = slot
        return _UPWARD[name](*fields)
    except (LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"not a message: {data[:100]!r}") from error


def encode_for_worker(message: ToWorker) -> bytes:
    return pickle.dumps((type(message).__name__, *message))


class Inbox:
    """Reads the messages that are sent to a worker, one at a time, however they were batched."""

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
        """Wait for the next message. Raises EOFError when there will be no more."""
        if not self._arrived:
            self._arrived += self._channel.wait()
        name, *fields = pickle.loads(self._arrived.popleft())
        return _TO_WORKER[name](*fields)


def send_to_keeper(keeper_socket: socket.socket, message: KeeperMessage) -> None:
    if isinstance(message, StartWorker):
        socket.send_fds(keeper_socket, [_START], message)
    else:
        keeper_socket.send(_KILL)


def receive_in_keeper(keeper_socket: socket.socket) -> KeeperMessage | None:
    """Wait for the next message. Returns None once the other end has closed."""
    try:
        tag, descriptors, _, _ = socket.recv_fds(keeper_socket, 1, len(StartWorker._fields))
    except ConnectionError:
        return None
    if tag == _START:
        return StartWorker(*descriptors)
    return KillWorker() if tag == _KILL else None


def issue_token(pipe: int, serial: int) -> None:
    """Offer the prefetched assignment with this serial number to whichever side claims it."""
    os.write(pipe, serial.to_bytes(_TOKEN_BYTES))


def take_token(pipe: int) -> int | None:
    """Claim the oldest assignment on offer. Returns its serial number, or None if there is none."""
    try:
        return int.from_bytes(os.read(pipe, _TOKEN_BYTES)) or None
    except BlockingIOError:
        return None
