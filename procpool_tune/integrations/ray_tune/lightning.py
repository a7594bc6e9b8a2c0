"""Ray's callbacks for Lightning."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..lightning import ReportCallback
from ..reporting import MetricNames
from .checkpoints import Checkpoint
from .in_trial import report
from .unsupported import refuse

if TYPE_CHECKING:
    from torch import Tensor


class TuneReportCheckpointCallback(ReportCallback):
    """Reports the latest value of every logged metric, with the trainer's state as a checkpoint."""

    _repeats_old_values = True

    def __init__(
        self,
        metrics: MetricNames = None,
        filename: str = "checkpoint",
        save_checkpoints: bool = True,
        on: str | list[str] = "validation_end",
    ) -> None:
        hook, *others = [on] if isinstance(on, str) else on
        unknown = others or hook not in ("validation_end", "train_epoch_end")
        refuse(type(self).__name__, 'use "validation_end" or "train_epoch_end"', on=unknown)
        super().__init__(metrics, checkpoint=save_checkpoints, on=hook)
        self._file = filename

    def _send(self, metrics: Mapping[str, "Tensor"], folder: Path | None) -> None:
        if metrics:
            numbers = {name: value.item() for name, value in metrics.items()}
            report(numbers, checkpoint=Checkpoint(str(folder)) if folder else None)


class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports the latest value of every logged metric, and saves nothing."""

    def __init__(self, metrics: MetricNames = None, on: str | list[str] = "validation_end") -> None:
        super().__init__(metrics, save_checkpoints=False, on=on)
