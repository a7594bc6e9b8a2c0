"""How a Python program that `command` runs reaches the worker that runs it.

Each call is a connection of its own, so threads, forks and a launcher's children can all make one.
"""

import builtins
import json
import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .metrics import plain_metrics


class TrialInfo(NamedTuple):
    address: str
    """Of a Unix socket, in the abstract namespace."""
    objectives: tuple[str, ...]
    trial_id: int
    attempt: int
    seed: int
    gpus: tuple[str, ...]
    directory: str


class Call(NamedTuple):
    function: Literal["report", "get_checkpoint", "new_checkpoint"]
    metrics: Mapping[str, Any] = {}
    checkpoint: str | None = None
    rank: int = 0


class Reply(NamedTuple):
    checkpoint: str | None = None
    error: tuple[str, str] | None = None
    """The name of a built-in exception, and its message."""


class ReportClient:
    def __init__(self, facts: str) -> None:
        self.facts = TrialInfo(**json.loads(facts))

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        plain = plain_metrics(metrics, self.facts.objectives)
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
                connection.connect(f"\0{self.facts.address}")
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
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    ranks = (os.environ.get(name) for name in ("LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"))
    return int(next(filter(None, ranks), 0))
