"""The steps that the frameworks' callbacks share: choose metrics, save a checkpoint, and report.

`report` stops a trial early by raising an exception. From inside a callback, that would skip the
framework's own clean-up and the user's code after the training loop. The callbacks therefore catch
the exception, and ask the framework to end its loop in its usual way.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from .. import get_checkpoint, new_checkpoint, report
from ..model.errors import StopTrial
from ..worker.trial_api import wind_down

MetricNames = str | Sequence[str] | Mapping[str, str] | None
"""The metrics to report: the framework's names, `{reported name: its name}`, or None for all."""

_Value = TypeVar("_Value")
_STEPS_FILE = "steps-done"


def select_metrics(names: MetricNames, values: Mapping[str, _Value]) -> dict[str, _Value]:
    """Returns the values that `names` asks for, skipping any name that has no value this time."""
    if names is None:
        return dict(values)
    if not isinstance(names, Mapping):
        names = {name: name for name in ([names] if isinstance(names, str) else names)}
    return {reported: values[logged] for reported, logged in names.items() if logged in values}


def write_checkpoint(save: Callable[[Path], object], steps_done: int) -> Path:
    """Returns a new checkpoint folder, which `save` has filled and which records `steps_done`."""
    save(folder := new_checkpoint())
    (folder / _STEPS_FILE).write_text(str(steps_done))
    return folder


def report_and_check_stop(metrics: Mapping[str, object], checkpoint: Path | None = None) -> bool:
    """Reports the metrics, and returns whether the framework must now end its training loop."""
    try:
        report(metrics, checkpoint=checkpoint)
    except StopTrial:
        wind_down()
        return True
    return False


def file_in_checkpoint(name: str, folder: Path | None) -> Path | None:
    """Returns a file's path in `folder`, or else in the checkpoint to continue from, if any."""
    folder = folder or get_checkpoint()
    return folder / name if folder else None


def steps_done() -> int:
    """Returns the count of steps in the checkpoint to continue from, or 0 if there is none."""
    file = file_in_checkpoint(_STEPS_FILE, None)
    return int(file.read_text()) if file else 0


def cv_checkpoint_error() -> ValueError:
    return ValueError(
        "cv has a model for each fold, and cannot continue from a checkpoint; pass checkpoint=False"
    )
