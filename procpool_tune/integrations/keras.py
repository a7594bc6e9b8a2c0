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
    """A Keras callback that reports each epoch's logs to the sweep.

    When the sweep stops the trial early, `fit` returns in its usual way. See docs/guides/keras.md.

    Args:
        metrics: Which metrics to report. Give a list of names, such as `["val_loss"]`. To rename
            them, give a dict such as `{"loss": "val_loss"}`. By default, all are reported.
        checkpoint: Whether to save the model and its optimiser with each report.

    Examples:
        ```python
        from procpool_tune.integrations.keras import ReportCallback

        def fit(model, x, y):
            model.fit(x, y, epochs=10, validation_split=0.2, callbacks=[ReportCallback()])
        ```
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
    """Return the path of the model's file in a checkpoint, for `keras.models.load_model`.

    Args:
        folder: A checkpoint, such as `results.best.checkpoint`. By default, it is the one that the
            running trial should continue from.

    Returns:
        The path, or None if there is no checkpoint to continue from.

    Examples:
        ```python
        import keras
        from procpool_tune.integrations.keras import checkpoint_file

        def best_model(results):
            return keras.models.load_model(checkpoint_file(results.best.checkpoint))
        ```
    """
    return reporting.file_in_checkpoint(_FILE, folder)


def epochs_done() -> int:
    """Return how many epochs the checkpoint to continue from has, or 0 if there is none.

    Pass it to `fit` as `initial_epoch`, so that a trial which continues trains only the rest.

    Examples:
        ```python
        import keras
        from procpool_tune.integrations.keras import ReportCallback, checkpoint_file, epochs_done

        def fit(model, x, y):
            if saved := checkpoint_file():
                model = keras.models.load_model(saved)
            callback = ReportCallback(checkpoint=True)
            model.fit(x, y, epochs=10, initial_epoch=epochs_done(), callbacks=[callback])
        ```
    """
    return reporting.steps_done()
