"""Carries a Python program's calls of `report` and its kin to the worker that runs the program.

Each call is a connection of its own, with one line of JSON in each direction. So threads, forks and
a launcher's children can all make calls, and share no state. programs/report_server.py is the other
end.
"""

import builtins
import json
import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from .metrics import plain_metrics


class TrialInfo(NamedTuple):
    """What a worker tells its program about the trial, in an environment variable."""

    address: str
    """The name of the worker's Unix socket, in the abstract namespace."""
    objectives: tuple[str, ...]
    trial_id: int
    attempt: int
    seed: int
    gpus: tuple[str, ...]
    directory: str


class Call(NamedTuple):
    """One call that a program makes. `rank` is the caller's rank in distributed training."""

    function: Literal["report", "get_checkpoint", "new_checkpoint"]
    metrics: Mapping[str, object] = {}
    checkpoint: str | None = None
    rank: int = 0


class Reply(NamedTuple):
    """The worker's answer to a `Call`."""

    checkpoint: str | None = None
    error: tuple[str, str] | None = None
    """The name of a built-in exception, and its message."""


class ReportClient:
    """A program's end of the report socket."""

    def __init__(self, trial_json: str) -> None:
        self.trial = TrialInfo(**json.loads(trial_json))

    def report(
        self, metrics: Mapping[str, object], checkpoint: str | os.PathLike[str] | None
    ) -> None:
        plain = plain_metrics(metrics, self.trial.objectives)
        folder = None if checkpoint is None else os.path.abspath(checkpoint)
        self._ask(Call("report", plain, folder, _rank()))

    def checkpoint(self) -> Path | None:
        folder = self._ask(Call("get_checkpoint")).checkpoint
        return Path(folder) if folder else None

    def new_checkpoint(self) -> Path:
        return Path(self._ask(Call("new_checkpoint")).checkpoint or "")

    def _ask(self, call: Call) -> Reply:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(None)
            try:
                connection.connect(f"\0{self.trial.address}")
                connection.sendall(json.dumps(call._asdict()).encode() + b"\n")
                with connection.makefile("rb") as stream:
                    reply = Reply(**json.loads(stream.readline()))
            except (ConnectionError, ValueError):
                raise RuntimeError(
                    "this program cannot reach its trial, which has ended or runs outside this "
                    "container; print its metrics in place of calling report"
                ) from None
        if reply.error:
            raise getattr(builtins, reply.error[0], OSError)(reply.error[1])
        return reply


def _rank() -> int:
    """Return this process's rank in distributed training, or 0 if it has none."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    ranks = (os.environ.get(name) for name in ("LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"))
    return int(next(filter(None, ranks), 0))
