"""The functions that a trial calls: `report`, `get_checkpoint`, `get_context` and the others.

The same training code must work in a worker, in a program that `command` runs, under `replay`, and
on its own with no sweep at all. So each function here passes its call to whichever `TrialApi` is
running the trial, and has a harmless default for when none is. Users' programs import this module,
so it imports little.
"""

import atexit
import functools
import os
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ..system.tree import MARKER

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

CheckpointFolder = str | os.PathLike[str]

TRIAL_VARIABLE = "PROCPOOL_TUNE_TRIAL"
"""Set for a program that `command` runs. It holds a `report_client.TrialInfo`, as JSON."""


class Context:
    """Facts about the running trial. Outside a sweep they are those of a first trial."""

    def __init__(
        self, trial_id: int, attempt: int, seed: int, gpus: tuple[str, ...], directory: Path
    ) -> None:
        self.trial_id = trial_id
        self.attempt = attempt
        """Which attempt at the trial this is, counting from 1."""
        self.seed = seed
        self.gpus = list(gpus)
        """The entries of `CUDA_VISIBLE_DEVICES`. To torch they are cuda:0 and onwards."""
        self._path = directory

    @property
    def directory(self) -> Path:
        """The trial's own folder, made on first use."""
        self._path.mkdir(parents=True, exist_ok=True)
        return self._path

    def __repr__(self) -> str:
        return f"Context(trial_id={self.trial_id}, attempt={self.attempt}, seed={self.seed})"


def unmade_directory(trial: Context) -> Path:
    """Return the path of a trial's folder, without making the folder."""
    return trial._path


class TrialApi(Protocol):
    """What is running the trial: a worker, the worker of a program, or `replay`."""

    def report(
        self, metrics: Mapping[str, object], checkpoint: CheckpointFolder | None
    ) -> None: ...
    def checkpoint(self) -> Path | None: ...
    def new_checkpoint(self) -> Path: ...
    def context(self) -> Context: ...
    def wind_down(self) -> None: ...


_TEMPORARY_CHECKPOINTS = 3
_temporary: list["TemporaryDirectory[str]"] = []
current: TrialApi | None = None
"""What runs the trial in this process. It is None outside a sweep, and in a program."""
once_in_worker: Callable[[Hashable, Callable[[], object]], object] | None = None
"""In a worker, this is `OncePerWorker.call`, which keeps the results of `per_worker` functions."""


class _ProgramApi:
    """The `TrialApi` in a program that `command` runs. An early stop reaches it as SIGTERM."""

    def __init__(self) -> None:
        from .report_client import ReportClient

        self._client = ReportClient(os.environ[TRIAL_VARIABLE])

    def report(self, metrics: Mapping[str, object], checkpoint: CheckpointFolder | None) -> None:
        self._client.report(metrics, checkpoint)

    def checkpoint(self) -> Path | None:
        return self._client.checkpoint()

    def new_checkpoint(self) -> Path:
        return self._client.new_checkpoint()

    def context(self) -> Context:
        info = self._client.trial
        return Context(info.trial_id, info.attempt, info.seed, info.gpus, Path(info.directory))

    def wind_down(self) -> None:
        pass


def _running_trial(caller: str) -> TrialApi | None:
    """Return what runs the trial, or None outside a sweep. `caller` names the user's call."""
    if current is None and TRIAL_VARIABLE in os.environ:
        return _ProgramApi()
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
    if api := _running_trial("report"):
        api.report(more, checkpoint)


def wind_down() -> None:
    """Say that an integration has turned an early stop into the clean end of a training loop.

    If the trial was stopped for having trained enough, the code after the loop is given its time.
    """
    if current is not None:
        current.wind_down()


def get_checkpoint() -> Path | None:
    """Return the folder to continue from, or None to start afresh. Read it; do not write to it."""
    api = _running_trial("get_checkpoint")
    return api.checkpoint() if api else None


def new_checkpoint() -> Path:
    """Return an empty folder to save into, which `report(checkpoint=folder)` takes with no copy.

    The report moves the folder, so close its files first. Outside a sweep it is a temporary folder.
    """
    api = _running_trial("new_checkpoint")
    return api.new_checkpoint() if api else temporary_checkpoint()


def temporary_checkpoint() -> Path:
    """Make a temporary folder. Only the last few are kept, since each epoch may ask for one."""
    import tempfile

    if not _temporary:
        atexit.register(_remove_temporary_checkpoints)
    _temporary.append(folder := tempfile.TemporaryDirectory(prefix="procpool_tune-"))
    while len(_temporary) > _TEMPORARY_CHECKPOINTS:
        _temporary.pop(0).cleanup()
    return Path(folder.name)


def _remove_temporary_checkpoints() -> None:
    for folder in _temporary:
        folder.cleanup()


def get_context() -> Context:
    """Return the running trial's id, attempt, folder, seed and GPUs."""
    api = _running_trial("get_context")
    return (
        api.context()
        if api
        else Context(trial_id=0, attempt=1, seed=0, gpus=(), directory=scratch_directory())
    )


@functools.cache
def scratch_directory() -> Path:
    """Return the path that serves as a trial's folder outside a sweep. It is made on first use."""
    import tempfile

    return Path(tempfile.gettempdir(), f"procpool_tune-{os.urandom(8).hex()}")


def with_parameters(fn: Callable[..., Any], /, **parameters: Any) -> Callable[..., Any]:
    """Give `fn` large keyword arguments, which are sent once for the whole sweep.

    Each trial gets a copy of its own. A numpy array's copy costs only the pages that it changes.
    """
    return functools.partial(fn, **parameters)
