"""The exceptions that the package raises, and the warning that it gives."""

import contextlib
from collections.abc import Iterator

from ..public import public
from .causes import Cause

CALLER_ADVICE = (
    "Keep the script's models and data on the CPU until fn moves them. A process keeps its place "
    "on a GPU until it exits, so restart a notebook's kernel"
)
"""Advice for messages about a GPU that the process which called `run` is itself using."""
FOR_AN_OPTUNA_OBJECTIVE = (
    "Run it with procpool_tune.integrations.optuna.optimize(study, objective)."
)


@public
class SweepError(RuntimeError):
    """The sweep as a whole cannot go on, or cannot answer what you asked of it.

    One bad trial never causes this error. `run` raises it in cases such as these:

    - Workers cannot start, or cannot import a module that `fn` needs.
    - The sweep's folder cannot be written.
    - A searcher or a scheduler raises an exception.
    - The first 20 trials all raise or crash.
    - The sweep has no set end, and its trials never report the objective.

    `Results.best` raises it when there is no best trial.

    Examples:
        ```python
        results = pt.run(lambda config: float("nan"), {})
        try:
            print(results.best.config)
        except pt.SweepError as error:
            print(error)
        ```
    """


@public
class ResourceError(SweepError):
    """The GPUs or CPUs that you asked for can never be had. This is a kind of `SweepError`.

    Examples:
        ```python
        try:
            pt.run(lambda config: 0, {}, gpus_per_trial=64)
        except pt.ResourceError as error:
            print(error)
        ```
    """


class HopelessSweepError(SweepError):
    """The sweep was stopped because its first trials all failed."""


@public
class SweepWarning(UserWarning):
    """Something looks wrong, but the sweep goes on. Each warning is also stored in the sweep.

    Examples:
        ```python
        import warnings

        warnings.filterwarnings("ignore", category=pt.SweepWarning)
        ```
    """


class StopTrial(BaseException):
    """Raised by `report` to end a trial early. `except Exception` does not catch it."""


@contextlib.contextmanager
def needs_extra(feature: str, extra: str) -> Iterator[None]:
    """Wrap the import of an optional dependency, so that its failure says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or extra).partition(".")[0]
        raise ImportError(
            f"{feature} needs {package}, which is not installed: pip install {package}, or "
            f"install the extra procpool-tune[{extra}]"
        ) from error


class ProgramFailed(Exception):
    """A command's program did not succeed. The message is the trial's whole error."""

    def __init__(self, text: str, cause: Cause = Cause.ERROR) -> None:
        super().__init__(text)
        self.cause = cause
