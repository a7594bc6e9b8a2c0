"""Ray's Keras callbacks."""

from typing import Any

import procpool_tune as pt

from .. import reporting
from ..keras import ReportCallback, checkpoint_file
from .checkpoints import Checkpoint
from .in_trial import report
from .unsupported import refuse

_USUAL = ("epoch_end", ["epoch_end"])


class TuneReportCheckpointCallback(ReportCallback):
    def __init__(
        self,
        checkpoint_on: Any = "epoch_end",
        report_metrics_on: Any = "epoch_end",
        metrics: Any = None,
    ) -> None:
        refuse(
            type(self).__name__,
            'use "epoch_end"',
            checkpoint_on=checkpoint_on and checkpoint_on not in _USUAL,
            report_metrics_on=report_metrics_on not in _USUAL,
        )
        super().__init__(metrics or None, checkpoint=bool(checkpoint_on))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        folder = pt.new_checkpoint() if self._checkpoint else None
        if folder is not None:
            self.model.save(checkpoint_file(folder))
        checkpoint = Checkpoint(str(folder)) if folder else None
        report(reporting.selected(self._names, logs or {}), checkpoint=checkpoint)


ReportCheckpointCallback = TuneReportCheckpointCallback


class TuneReportCallback(TuneReportCheckpointCallback):
    def __init__(self, metrics: Any = None, on: Any = "epoch_end") -> None:
        super().__init__([], on, metrics)
