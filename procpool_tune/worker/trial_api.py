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
            f"{caller}() was called in a new program that a trial started, and that program has "
            "no link to the sweep. Call it from the trial itself, its threads or a forked child. "
            "Or run the program as the trial, with procpool_tune.command"
        )
    return current


def report(
    metrics: Mapping[str, Any] | None = None,
    /,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    **more: Any,
) -> None:
    """Record one step of the running trial, such as an epoch's metrics.

    A value may be a number, a tensor, a string, or a small list or dict. Each report also gets the
    metric `training_iteration`, which counts the trial's reports from 1. Outside a sweep, `report`
    does nothing, so you can still call your function by hand.

    Your function may also yield or return a number or a dict. If it has already reported, what it
    returns is merged into the trial's `metrics`. A returned value of another kind, such as a model,
    is then ignored.

    When a scheduler or a `stop` rule ends the trial early, `report` raises an exception.
    `except Exception` does not catch it, and your `finally` blocks run. If your function does catch
    it and returns, what it returns is merged too. A trial that is still running 5 seconds later is
    killed, and keeps its results.

    You can call `report` from the trial's threads and from its forked children.

    Args:
        metrics: A dict of metrics by name. Use it for names such as `"val/loss"`.
        checkpoint: A folder that holds the trial's saved state at this step. A folder from
            `new_checkpoint`, or one inside it, is moved into the sweep with no copy. Close its
            files first, and do not use it again. Any other folder is copied before `report`
            returns, and so is whatever a link points to.
        **more: More metrics, as keywords.

    Raises:
        TypeError: `metrics` is not a dict.
        RuntimeError: The call is in another program that the trial started. To report from a
            program, run it with `command`.

    Examples:
        ```python
        def train(config):
            for epoch in range(1, 4):
                pt.report({"val/loss": config["x"] / epoch}, epoch=epoch)

        pt.run(train, {"x": pt.uniform(0, 1)}, metric="val/loss", num_samples=2)
        ```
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
    """Return the folder of the checkpoint to continue from, or None to start from the beginning.

    A trial gets its last checkpoint when it is retried, when the sweep is resumed, and when it
    continues after a pause. Read from the folder, but do not write to it. Outside a sweep, the
    result is None.

    Your function restores its own state, including its count of epochs. A step that it repeats
    appears once in the trial's `history`. If it reports without having asked for its checkpoint, it
    is taken to have started again from the beginning.

    Raises:
        RuntimeError: The call is in another program that the trial started (see `report`).

    Examples:
        ```python
        def train(config):
            saved = pt.get_checkpoint()
            done = int((saved / "epoch.txt").read_text()) if saved else 0
            for epoch in range(done + 1, 4):
                folder = pt.new_checkpoint()
                (folder / "epoch.txt").write_text(str(epoch))
                pt.report(loss=config["x"] / epoch, checkpoint=folder)

        pt.run(train, {"x": pt.uniform(0, 1)}, num_samples=2, max_retries=1)
        ```
    """
    api = _running_trial("get_checkpoint")
    return api.checkpoint() if api else None


def new_checkpoint() -> Path:
    """Return an empty folder in which to save a checkpoint.

    Save your files in it, close them, and pass it to `report` as `checkpoint`. The report moves the
    folder without copying it, so do not use the folder again.

    A checkpoint is either whole or absent, even after a power cut. To ensure that, the previous
    checkpoint is kept until the new one is on the disk. For that short time, it does not count
    against `checkpoint_budget`. Each trial keeps its best checkpoint and its latest, or as many of
    the latest as `checkpoints_per_trial` says.

    Outside a sweep, this returns a temporary folder. Only the last three of those are kept.

    Raises:
        RuntimeError: The call is in another program that the trial started (see `report`).

    Examples:
        ```python
        def train(config):
            folder = pt.new_checkpoint()
            (folder / "weights.txt").write_text(str(config["x"]))
            pt.report(loss=config["x"], checkpoint=folder)

        best = pt.run(train, {"x": pt.uniform(0, 1)}, num_samples=2).best
        print((best.checkpoint / "weights.txt").read_text())
        ```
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
    """Return facts about the running trial, as an object with these attributes.

    - `trial_id` is the trial's number, counting from 0.
    - `attempt` counts the times that the function has been started for this trial, from 1.
    - `directory` is the trial's own folder, as a `Path`. It is made when you first ask for it.
    - `seed` is the trial's seed. `random`, numpy and torch are already seeded with it.
    - `gpus` lists the entries of `CUDA_VISIBLE_DEVICES`. To torch, they are `cuda:0` and onwards.

    Outside a sweep, the facts are those of a first trial, with the seed 0 and a temporary folder.

    Raises:
        RuntimeError: The call is in another program that the trial started (see `report`).

    Examples:
        ```python
        def train(config):
            context = pt.get_context()
            (context.directory / "notes.txt").write_text(f"The seed is {context.seed}.")
            return config["x"]

        pt.run(train, {"x": pt.uniform(0, 1)}, num_samples=2)
        ```
    """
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
    """Give a function large keyword arguments, such as a data set, that every trial needs.

    The arguments are sent once for the whole sweep. No trial sees another's changes to them. The
    trials share the memory of numpy arrays and CPU tensors, and only the parts that a trial writes
    to are copied.

    Args:
        fn: A function that takes the config first, and then the keyword arguments.
        **parameters: The keyword arguments to give it.

    Returns:
        A function of the config alone, to pass to `run`.

    Examples:
        ```python
        import numpy as np

        def train(config, data):
            return np.mean((data - config["x"]) ** 2)

        fn = pt.with_parameters(train, data=np.linspace(0, 1, 100_000))
        pt.run(fn, {"x": pt.uniform(0, 1)}, num_samples=4)
        ```
    """
    return functools.partial(fn, **parameters)
