"""Ray's Lightning callbacks."""

from pathlib import Path
from typing import Any

from ..lightning import ReportCallback
from .checkpoints import Checkpoint
from .in_trial import report
from .unsupported import refuse


class TuneReportCheckpointCallback(ReportCallback):
    _repeats_old_values = True

    def __init__(
        self,
        metrics: Any = None,
        filename: str = "checkpoint",
        save_checkpoints: bool = True,
        on: str | list[str] = "validation_end",
    ) -> None:
        moment, *others = [on] if isinstance(on, str) else on
        unknown = others or moment not in ("validation_end", "train_epoch_end")
        refuse(type(self).__name__, 'use "validation_end" or "train_epoch_end"', on=unknown)
        super().__init__(metrics, checkpoint=save_checkpoints, on=moment)
        self._file = filename

    def _send(self, metrics: dict[str, Any], folder: Path | None) -> None:
        if metrics:
            numbers = {name: value.item() for name, value in metrics.items()}
            report(numbers, checkpoint=Checkpoint(str(folder)) if folder else None)


class TuneReportCallback(TuneReportCheckpointCallback):
    def __init__(self, metrics: Any = None, on: str | list[str] = "validation_end") -> None:
        super().__init__(metrics, save_checkpoints=False, on=on)
