"""The source of metrics for a Python program that calls `procpool_tune.report`.

The worker listens on a Unix socket, whose address it gives the program in an environment variable.
The address is in Linux's abstract namespace, so a kill leaves no file behind. The same socket
answers `get_checkpoint` and `new_checkpoint`. worker/report_client.py is the other end.
"""

import contextlib
import json
import os
import socket
import struct

from .. import limits
from ..worker import trial_api
from ..worker.report_client import Call, Reply, TrialInfo
from .metric_sources import MetricSource, ProgramRun

_CREDENTIALS = struct.Struct("3i")
"""The pid, user id and group id that SO_PEERCRED gives."""


class ReportServer(MetricSource):
    """Answers the calls of one program. In distributed training only rank 0's reports count."""

    def __init__(self, run: ProgramRun) -> None:
        self.run = run
        self._address = f"procpool_tune-{os.urandom(16).hex()}"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(f"\0{self._address}")
        self._socket.listen()
        self.descriptor = self._socket.fileno()
        self._ranks: set[int] = set()

    def environment(self) -> dict[str, str]:
        trial = self.run.trial
        info = TrialInfo(
            address=self._address,
            objectives=self.run.objectives,
            trial_id=trial.trial_id,
            attempt=trial.attempt,
            seed=trial.seed,
            gpus=tuple(trial.gpus),
            directory=str(trial_api.unmade_directory(trial)),
        )
        return {trial_api.TRIAL_VARIABLE: json.dumps(info._asdict())}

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
                reply = self._reply_to(line)
                connection.sendall(json.dumps(reply._asdict()).encode(), socket.MSG_NOSIGNAL)

    def close(self) -> None:
        self._socket.close()

    def check(self, output: str) -> None:
        if self._ranks and 0 not in self._ranks:
            trial, rank = f"trial {self.run.trial.trial_id}", min(self._ranks)
            text = f"only rank 0's reports count, and in {trial} they came from {rank}"
            self.run.warn(text, "ranks")

    def _reply_to(self, line: bytes) -> Reply:
        try:
            return self._answer(Call(**json.loads(line)))
        except (OSError, TypeError, ValueError) as error:
            # The client raises it again, at the line of the program that made the call.
            return Reply(error=(type(error).__name__, limits.shorten(str(error), 2_000)))

    def _answer(self, call: Call) -> Reply:
        if call.function != "report":
            is_new = call.function == "new_checkpoint"
            folder = trial_api.new_checkpoint() if is_new else trial_api.get_checkpoint()
            return Reply(checkpoint=str(folder) if folder else None)
        self._ranks.add(call.rank)
        if call.rank == 0:
            self.run.steps.add_step(dict(call.metrics), call.checkpoint)
        return Reply()
