"""The base of the sources of metrics that a program's processes call over a Unix socket.

The address is in Linux's abstract namespace, so a kill leaves no file behind. Each call is a
connection of its own, with one line of JSON in each direction.
"""

import contextlib
import json
import os
import socket
import struct

from .metric_sources import MetricSource, ProgramRun

_CREDENTIALS = struct.Struct("3i")
"""The pid, user id and group id that SO_PEERCRED gives."""


class SocketSource(MetricSource):
    """Listens at `address`, and answers each call with `reply_to`."""

    def __init__(self, run: ProgramRun) -> None:
        self.run = run
        self.address = f"procpool_tune-{os.urandom(16).hex()}"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(f"\0{self.address}")
        self._socket.listen()
        self.descriptor = self._socket.fileno()

    def reply_to(self, line: bytes) -> object:
        raise NotImplementedError

    def read(self) -> None:
        connection, _ = self._socket.accept()
        # The caller may be killed at any point.
        with contextlib.suppress(ConnectionError), connection, connection.makefile("rb") as stream:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            # An abstract address has no permissions, so any user of the machine can connect.
            if _CREDENTIALS.unpack(peer)[1] != os.geteuid():
                return
            line = stream.readline()
            if line.endswith(b"\n"):
                connection.sendall(json.dumps(self.reply_to(line)).encode(), socket.MSG_NOSIGNAL)

    def close(self) -> None:
        self._socket.close()
