"""Carries a Python program's calls of `report` and its kin to the worker that runs the program.

Each call is one line of JSON in each direction. programs/report_server.py is the other end.
"""

import builtins
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from .metrics import plain_metrics
from .program_site.procpool_tune_hooks import link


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
        self._ask(Call("report", plain, folder, link.rank()))

    def checkpoint(self) -> Path | None:
        folder = self._ask(Call("get_checkpoint")).checkpoint
        return Path(folder) if folder else None

    def new_checkpoint(self) -> Path:
        return Path(self._ask(Call("new_checkpoint")).checkpoint or "")

    def _ask(self, call: Call) -> Reply:
        try:
            reply = Reply(**link.exchange(self.trial.address, call._asdict()))
        except (ConnectionError, ValueError):
            raise RuntimeError(
                "this program cannot reach its trial, which has ended or runs outside this "
                "container; print its metrics in place of calling report"
            ) from None
        if reply.error:
            raise getattr(builtins, reply.error[0], OSError)(reply.error[1])
        return reply
