"""Reports from Keras 3, on any of its backends."""

from pathlib import Path
from typing import Any

from ..model.errors import needs_extra
from . import reporting

with needs_extra("ReportCallback", "keras"):
    import keras

__all__ = ["ReportCallback", "checkpoint_file", "epochs_done"]

_FILE = "model.keras"


class ReportCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Reports each epoch's logs, and ends `fit` on an early stop.

    Args:
        metrics: The names to report, or `{reported name: Keras's}`. By default all.
        checkpoint: Save the model and its optimiser with each report.
    """

    def __init__(self, metrics: reporting.Names = None, *, checkpoint: bool = False) -> None:
        super().__init__()
        self._names, self._checkpoint = metrics, checkpoint

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        folder = None
        if self._checkpoint:
            folder = reporting.saved(lambda f: self.model.save(f / _FILE), epoch + 1)
        if reporting.is_told_to_stop(reporting.selected(self._names, logs or {}), folder):
            self.model.stop_training = True


def checkpoint_file(folder: Path | None = None) -> Path | None:
    """The model in a checkpoint: by default the one to continue from, if there is one."""
    return reporting.file_in_checkpoint(_FILE, folder)


def epochs_done() -> int:
    """In the checkpoint to continue from. Pass it as `initial_epoch`."""
    return reporting.steps_done()
