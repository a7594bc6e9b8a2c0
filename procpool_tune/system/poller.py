"""Waits on many descriptors, and can be woken by a thread or a signal handler."""

import contextlib
import os
import select
from collections.abc import Callable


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
