"""What the frameworks' callbacks have in common."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import get_checkpoint, new_checkpoint, report
from ..model.errors import StopTrial
from ..worker.trial_api import wind_down

Names = str | Sequence[str] | Mapping[str, str] | None
_COUNT_FILE = "steps-done"


def selected(names: Names, values: Mapping[str, Any]) -> dict[str, Any]:
    """`names` are the framework's, or `{reported name: the framework's}`. None stands for all."""
    if names is None:
        return dict(values)
    if not isinstance(names, Mapping):
        names = {name: name for name in ([names] if isinstance(names, str) else names)}
    return {ours: values[theirs] for ours, theirs in names.items() if theirs in values}


def saved(save: Callable[[Path], object], steps_done: int) -> Path:
    save(folder := new_checkpoint())
    (folder / _COUNT_FILE).write_text(str(steps_done))
    return folder


def is_told_to_stop(metrics: Mapping[str, Any], checkpoint: Path | None = None) -> bool:
    """Reports. The framework is then to end its loop cleanly, which an exception would not."""
    try:
        report(metrics, checkpoint=checkpoint)
    except StopTrial:
        wind_down()
        return True
    return False


def file_in_checkpoint(name: str, folder: Path | None) -> Path | None:
    folder = folder or get_checkpoint()
    return folder / name if folder else None


def steps_done() -> int:
    file = file_in_checkpoint(_COUNT_FILE, None)
    return int(file.read_text()) if file else 0


def refuse_checkpoint_of_cv() -> ValueError:
    return ValueError("cv has a model for each fold, and cannot continue; pass checkpoint=False")
