"""Reports from a Lightning `Trainer`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import get_checkpoint, report
from ..model.errors import StopTrial, needs_extra

if TYPE_CHECKING:
    from lightning.pytorch.callbacks import EarlyStopping
else:
    with needs_extra("ReportCallback", "lightning"):
        try:
            from lightning.pytorch.callbacks import EarlyStopping
        except ModuleNotFoundError:
            from pytorch_lightning.callbacks import EarlyStopping

__all__ = ["ReportCallback", "checkpoint_file"]

_FILE = "checkpoint.ckpt"
_MOMENTS = ("train_epoch_end", "validation_end")


class ReportCallback(EarlyStopping):
    """Reports what the module has logged, and ends `fit` cleanly when the sweep stops the trial.

    Args:
        metrics: The logged names to report, or `{reported name: logged name}`. By default all.
        checkpoint: Save the trainer's state with each report.
        on: "train_epoch_end", which follows that epoch's validation, or "validation_end".
    """

    _file = _FILE

    def __init__(
        self,
        metrics: str | Sequence[str] | Mapping[str, str] | None = None,
        *,
        checkpoint: bool = False,
        on: str = "train_epoch_end",
    ) -> None:
        # Lightning calls an EarlyStopping after the module's own hook, so its logs are complete.
        super().__init__(monitor=f"procpool_tune {on} {metrics}")
        if on not in _MOMENTS:
            raise ValueError(f"on must be one of {_MOMENTS}, not {on!r}")
        if metrics is not None and not isinstance(metrics, Mapping):
            metrics = {name: name for name in ([metrics] if isinstance(metrics, str) else metrics)}
        self._names = metrics
        self._checkpoint = checkpoint
        self._on = on

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._on == "train_epoch_end":
            self._report(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._on == "validation_end" and not trainer.sanity_checking:
            self._report(trainer)

    def _report(self, trainer: Any) -> None:
        logged = trainer.callback_metrics
        names = self._names or {name: name for name in logged}
        metrics = {ours: logged[theirs] for ours, theirs in names.items() if theirs in logged}
        stopped = False
        with tempfile.TemporaryDirectory() as folder:
            if self._checkpoint:
                # Every rank must take part, though only the first writes.
                trainer.save_checkpoint(Path(folder, self._file))
            try:
                if trainer.is_global_zero:
                    self._send(metrics, folder if self._checkpoint else None)
            except StopTrial:
                stopped = True
        if trainer.strategy.reduce_boolean_decision(stopped, all=False):
            trainer.should_stop = True

    def _send(self, metrics: dict[str, Any], folder: str | None) -> None:
        report(metrics, checkpoint=folder)


def checkpoint_file(folder: Path | None = None) -> Path | None:
    """What `ReportCallback` saved in a checkpoint: by default the one to continue from, if any."""
    folder = folder or get_checkpoint()
    return folder / _FILE if folder else None
