"""Talking between processes, any of which may be killed at any moment.

The standard tools can hang when that happens. A shared `multiprocessing.Queue` deadlocks everyone
if a writer is killed while it holds the lock, and `Connection.recv` blocks on half a message. So
each pair of processes has a private `Channel`, whose reader takes only the bytes that have arrived.
A `Poller` lets one thread serve many channels and pipes.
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
    """Return the reading and writing ends of a new pipe, neither of which ever blocks."""
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    return ends


def drain(descriptor: int) -> bytes:
    """Return what is waiting in a non-blocking pipe, up to 64 KiB. That may be nothing."""
    try:
        return os.read(descriptor, _READ_BYTES)
    except BlockingIOError:
        return b""


class Poller:
    """Waits on many descriptors, and can be woken by another thread or by a signal handler."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        # The ends are kept as files, so that a `wake` after `close` cannot write to a descriptor
        # whose number has been reused.
        readable, writable = os.pipe()
        os.set_blocking(writable, False)
        self._wake_reader = open(readable, "rb", buffering=0)  # noqa: SIM115
        self._wake_writer = open(writable, "wb", buffering=0)  # noqa: SIM115
        self.watch(readable, lambda: self._wake_reader.read(4096))

    def watch(self, descriptor: int, handler: Callable[[], object], write: bool = False) -> None:
        """Call `handler` when the descriptor is readable or, with `write`, also when writable."""
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.POLLIN | (select.POLLOUT if write else 0))

    def forget(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def run(self, seconds: float) -> None:
        """Wait at most that long for any descriptor, and call the handler of each that is ready."""
        for descriptor, _ in self._poll.poll(max(seconds, 0) * 1000):
            if handler := self._handlers.get(descriptor):
                handler()

    def wake(self) -> None:
        """Make the present or the next call of `run` return at once."""
        with contextlib.suppress(ValueError, OSError):
            self._wake_writer.write(b"!")

    def close(self) -> None:
        self._wake_writer.close()
        self._wake_reader.close()


class Channel:
    """Carries whole messages in both directions over one socket, each preceded by its length.

    A channel blocks only if its socket does. A length above `longest` is taken for stray bytes,
    such as a print to the wrong descriptor, and is refused instead of being waited for.
    """

    def __init__(self, sock: socket.socket, longest: int = 2**32) -> None:
        self.socket = sock
        self._longest = longest
        self._incoming = bytearray()
        self._outgoing = bytearray()

    def send(self, message: bytes, wait: bool = True) -> bool:
        """Queue a message, and `flush`."""
        self._outgoing += _HEADER.pack(len(message)) + message
        return self.flush(wait)

    def flush(self, wait: bool = True) -> bool:
        """Send what is queued, and return whether all of it went.

        After False, call this again once the socket is writable. With `wait=False` it does not
        block, even on a blocking socket.
        """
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
        """Block until at least one message has arrived, and return all that have."""
        while not (messages := self.receive()):
            pass
        return messages

    def close(self) -> None:
        self.socket.close()
