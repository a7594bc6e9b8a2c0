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
    """The sweep as a whole cannot go on, or has no answer to the question asked."""


@public
class ResourceError(SweepError):
    """The GPUs or CPUs that were asked for can never be had."""


class HopelessSweepError(SweepError):
    """The sweep was stopped because its first trials all failed."""


@public
class SweepWarning(UserWarning):
    """Something is off, and the sweep carries on."""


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
