"""The worker's end of `worker/link.py`."""

import contextlib
import json
import os
import socket
import struct
from collections.abc import Callable

from .. import limits
from ..worker.report_client import Call, Reply, TrialInfo
from ..worker.trial_api import Context, unmade_directory

_CREDENTIALS = struct.Struct("3i")


class ReportServer:
    def __init__(self) -> None:
        self._address = f"procpool_tune-{os.urandom(16).hex()}"
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.bind(f"\0{self._address}")
        self.socket.listen()

    def facts(self, trial: Context, objectives: tuple[str, ...]) -> str:
        facts = TrialInfo(
            address=self._address,
            objectives=objectives,
            trial_id=trial.trial_id,
            attempt=trial.attempt,
            seed=trial.seed,
            gpus=tuple(trial.gpus),
            directory=str(unmade_directory(trial)),
        )
        return json.dumps(facts._asdict())

    def take_call(self, answer: Callable[[Call], Reply]) -> None:
        connection, _ = self.socket.accept()
        # The caller may be killed at any point.
        with contextlib.suppress(ConnectionError), connection, connection.makefile("rb") as stream:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            # An abstract address has no permissions, so any user of the machine can connect.
            if _CREDENTIALS.unpack(peer)[1] != os.geteuid():
                return
            line = stream.readline()
            if line.endswith(b"\n"):
                reply = _reply_to(line, answer)
                connection.sendall(json.dumps(reply._asdict()).encode(), socket.MSG_NOSIGNAL)

    def close(self) -> None:
        self.socket.close()


def _reply_to(line: bytes, answer: Callable[[Call], Reply]) -> Reply:
    try:
        return answer(Call(**json.loads(line)))
    except (OSError, TypeError, ValueError) as error:
        return Reply(error=(type(error).__name__, limits.shorten(str(error), 2_000)))
