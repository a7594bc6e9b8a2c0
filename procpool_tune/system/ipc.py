"""A pair of message queues over one socket.

A shared `multiprocessing.Queue` deadlocks everyone when a writer is killed holding its lock, and
`Connection.recv` blocks on half a message. Here each pair is private, and the reader takes only
the bytes that have arrived.

Waits on many descriptors, and can be woken by a thread or a signal handler.

Pipes that never block.
"""

import contextlib
import os
import select
import socket
import struct
from collections.abc import Callable

_HEADER = struct.Struct("<I")
_READ_BYTES = 64 * 1024
# Without this, a caller who restored SIGPIPE's default action would die with a worker.
_NO_SIGNAL = int(getattr(socket, "MSG_NOSIGNAL", 0))
_NO_WAIT = int(socket.MSG_DONTWAIT)


def nonblocking() -> tuple[int, int]:
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    return ends


def drain(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 65536)
    except BlockingIOError:
        return b""


class Poller:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        # Files, not bare descriptors: a late `wake` then cannot write to a reused number.
        readable, writable = os.pipe()
        os.set_blocking(writable, False)
        self._wakeups = open(readable, "rb", buffering=0)  # noqa: SIM115
        self._wakeup = open(writable, "wb", buffering=0)  # noqa: SIM115
        self.watch(readable, lambda: self._wakeups.read(4096))

    def watch(self, descriptor: int, handler: Callable[[], object], write: bool = False) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.POLLIN | (select.POLLOUT if write else 0))

    def forget(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def run(self, seconds: float) -> None:
        """Call the handler of each descriptor that is ready within that time."""
        for descriptor, _ in self._poll.poll(max(seconds, 0) * 1000):
            if handler := self._handlers.get(descriptor):
                handler()

    def wake(self) -> None:
        with contextlib.suppress(ValueError, OSError):
            self._wakeup.write(b"!")

    def close(self) -> None:
        self._wakeup.close()
        self._wakeups.close()


class Channel:
    """Whole messages in both directions. It blocks only if its socket does."""

    def __init__(self, sock: socket.socket, longest: int = 2**32) -> None:
        self.socket = sock
        self._longest = longest
        self._incoming = bytearray()
        self._outgoing = bytearray()

    def send(self, message: bytes, wait: bool = True) -> bool:
        """Queue a message. False means that `flush` is owed once the socket can be written."""
        self._outgoing += _HEADER.pack(len(message)) + message
        return self.flush(wait)

    def flush(self, wait: bool = True) -> bool:
        flags = _NO_SIGNAL if wait else _NO_SIGNAL | _NO_WAIT
        try:
            while self._outgoing:
                del self._outgoing[: self.socket.send(self._outgoing, flags)]
        except BlockingIOError:
            return False
        except ConnectionError:
            # The reader's death is noticed, and dealt with, on the receiving side.
            self._outgoing.clear()
        return True

    def receive(self) -> list[bytes]:
        """Read once, and return the messages that this completes.

        Raises EOFError when the other end has closed, BlockingIOError when nothing has arrived,
        and ValueError when the bytes are not a message.
        """
        try:
            data = self.socket.recv(_READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        incoming = self._incoming
        incoming += data
        messages = []
        while len(incoming) >= _HEADER.size:
            (length,) = _HEADER.unpack_from(incoming)
            if length > self._longest:
                raise ValueError(f"a message claims to be {length:,} bytes long")
            end = _HEADER.size + length
            if len(incoming) < end:
                break
            messages.append(bytes(incoming[_HEADER.size : end]))
            del incoming[:end]
        return messages

    @property
    def has_partial_message(self) -> bool:
        return bool(self._incoming)

    def wait(self) -> list[bytes]:
        """Block for at least one message."""
        while not (messages := self.receive()):
            pass
        return messages

    def close(self) -> None:
        self.socket.close()
