"""The functions that a trial calls."""

import atexit
import functools
import os
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, Protocol

from ..system.tree import MARKER

TRIAL_VARIABLE = "PROCPOOL_TUNE_TRIAL"
"""Set for a program that `command` runs. It holds `link.Facts`, as JSON."""


class Context:
    """Facts about the running trial. Outside a sweep they are those of a first trial."""

    def __init__(
        self, trial_id: int, attempt: int, seed: int, gpus: tuple[str, ...], directory: Path
    ) -> None:
        self.trial_id = trial_id
        self.attempt = attempt
        """From 1."""
        self.seed = seed
        self.gpus = list(gpus)
        """The entries of its `CUDA_VISIBLE_DEVICES`. To torch they are cuda:0 and onwards."""
        self._path = directory

    @property
    def directory(self) -> Path:
        """The trial's own folder, made on first use."""
        self._path.mkdir(parents=True, exist_ok=True)
        return self._path

    def __repr__(self) -> str:
        return f"Context(trial_id={self.trial_id}, attempt={self.attempt}, seed={self.seed})"


def unmade_directory(trial: Context) -> Path:
    return trial._path


class TrialApi(Protocol):
    """Whatever is running the trial: a worker, or `replay`."""

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None: ...
    def checkpoint(self) -> Path | None: ...
    def new_checkpoint(self) -> Path: ...
    def context(self) -> Context: ...
    def wind_down(self) -> None: ...


_TEMPORARY_CHECKPOINTS = 3
_temporary: list[Any] = []
current: TrialApi | None = None
once_in_worker: Callable[[Hashable, Callable[[], Any]], Any] | None = None
"""In a worker: makes a call, unless one with the same key has been made, and gives its result."""


class _InAProgram:
    """For a program that `command` runs. An early stop reaches it as SIGTERM."""

    def __init__(self) -> None:
        from .report_client import ReportClient

        self._link = ReportClient(os.environ[TRIAL_VARIABLE])

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        self._link.report(metrics, checkpoint)

    def checkpoint(self) -> Path | None:
        return self._link.checkpoint()

    def new_checkpoint(self) -> Path:
        return self._link.new_checkpoint()

    def context(self) -> Context:
        facts = self._link.facts
        return Context(facts.trial_id, facts.attempt, facts.seed, facts.gpus, Path(facts.directory))

    def wind_down(self) -> None:
        pass


def _session(caller: str) -> TrialApi | None:
    if current is None and TRIAL_VARIABLE in os.environ:
        return _InAProgram()
    if current is None and MARKER in os.environ:
        raise RuntimeError(
            f"{caller}() was called in a new program that a trial started, which has no link to "
            "the sweep; call it from the trial itself, its threads or a forked child, or run the "
            "program with procpool_tune.command"
        )
    return current


def report(
    metrics: Mapping[str, Any] | None = None,
    /,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    **more: Any,
) -> None:
    """Record one step's metrics. Outside a sweep this does nothing.

    `checkpoint` is a folder, which is copied before this returns, or taken over if it is from
    `new_checkpoint`. When a scheduler or `stop` ends the trial, this raises
    an exception that `except Exception` does not catch.
    """
    if metrics is not None:
        if not isinstance(metrics, Mapping):
            raise TypeError(
                f"report takes a dict or keywords, as in report(loss=0.1), not {metrics!r:.100}"
            )
        more = {**metrics, **more}
    if session := _session("report"):
        session.report(more, checkpoint)


def wind_down() -> None:
    """For an integration that has turned an early stop into the clean end of a training loop.

    If the trial was stopped for having trained enough, the code after the loop is given its time.
    """
    if current is not None:
        current.wind_down()


def get_checkpoint() -> Path | None:
    """The folder to continue from, or None to start afresh. Read it; do not write to it."""
    session = _session("get_checkpoint")
    return session.checkpoint() if session else None


def new_checkpoint() -> Path:
    """An empty folder to save into, which `report(checkpoint=folder)` takes over with no copy.

    It has then moved, so close its files first. Outside a sweep it is a temporary folder.
    """
    session = _session("new_checkpoint")
    return session.new_checkpoint() if session else temporary_checkpoint()


def temporary_checkpoint() -> Path:
    """Only the last few are kept, since a training run may make one for each epoch."""
    import tempfile

    if not _temporary:
        atexit.register(lambda: [folder.cleanup() for folder in _temporary])
    _temporary.append(folder := tempfile.TemporaryDirectory(prefix="procpool_tune-"))
    while len(_temporary) > _TEMPORARY_CHECKPOINTS:
        _temporary.pop(0).cleanup()
    return Path(folder.name)


def get_context() -> Context:
    """The running trial's id, attempt, folder, seed and GPUs."""
    session = _session("get_context")
    return (
        session.context()
        if session
        else Context(trial_id=0, attempt=1, seed=0, gpus=(), directory=scratch_directory())
    )


@functools.cache
def scratch_directory() -> Path:
    """Stands in for a trial's folder outside a sweep. It is made only if it is used."""
    import tempfile

    return Path(tempfile.gettempdir(), f"procpool_tune-{os.urandom(8).hex()}")


def with_parameters(fn: Callable[..., Any], /, **parameters: Any) -> Callable[..., Any]:
    """Give `fn` large keyword arguments, which are sent once for the whole sweep.

    Each trial gets a copy of its own. A numpy array's copy costs only the pages that it changes.
    """
    return functools.partial(fn, **parameters)
