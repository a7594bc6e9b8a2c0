"""A callback that reports from Keras 3, on any of its backends."""

from collections.abc import Mapping
from pathlib import Path

from ..model.errors import needs_extra
from . import reporting

with needs_extra("ReportCallback", "keras"):
    import keras

__all__ = ["ReportCallback", "checkpoint_file", "epochs_done"]

_FILE = "model.keras"


class ReportCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Reports each epoch's logs, and ends `fit` cleanly when the sweep stops the trial.

    Args:
        metrics: The names to report, or `{reported name: name in the logs}`. By default, all.
        checkpoint: Whether to save the model and its optimiser with each report.
    """

    def __init__(self, metrics: reporting.MetricNames = None, *, checkpoint: bool = False) -> None:
        super().__init__()
        self._names, self._checkpoint = metrics, checkpoint

    def on_epoch_end(self, epoch: int, logs: Mapping[str, object] | None = None) -> None:
        folder = None
        if self._checkpoint:
            folder = reporting.write_checkpoint(lambda f: self.model.save(f / _FILE), epoch + 1)
        metrics = reporting.select_metrics(self._names, logs or {})
        if reporting.report_and_check_stop(metrics, folder):
            self.model.stop_training = True


def checkpoint_file(folder: Path | None = None) -> Path | None:
    """Returns the model's file in a checkpoint, to pass to `keras.models.load_model`.

    The default is the checkpoint that the trial continues from. If there is none, returns None.
    """
    return reporting.file_in_checkpoint(_FILE, folder)


def epochs_done() -> int:
    """Returns the epochs in the checkpoint to continue from, to pass as `initial_epoch`."""
    return reporting.steps_done()
