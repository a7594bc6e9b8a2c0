"""Ray's callbacks for Keras."""

from collections.abc import Mapping

import procpool_tune as pt

from ..keras import ReportCallback, checkpoint_file
from ..reporting import MetricNames, select_metrics
from .checkpoints import Checkpoint
from .in_trial import report
from .unsupported import refuse

_EPOCH_END = ("epoch_end", ["epoch_end"])
"""Both spellings of the only hook that is supported."""


class TuneReportCheckpointCallback(ReportCallback):
    """Reports each epoch's logs, with the model as a checkpoint unless `checkpoint_on` is empty."""

    def __init__(
        self,
        checkpoint_on: str | list[str] | None = "epoch_end",
        report_metrics_on: str | list[str] = "epoch_end",
        metrics: MetricNames = None,
    ) -> None:
        refuse(
            type(self).__name__,
            'use "epoch_end"',
            checkpoint_on=checkpoint_on and checkpoint_on not in _EPOCH_END,
            report_metrics_on=report_metrics_on not in _EPOCH_END,
        )
        super().__init__(metrics or None, checkpoint=bool(checkpoint_on))

    def on_epoch_end(self, epoch: int, logs: Mapping[str, object] | None = None) -> None:
        folder = pt.new_checkpoint() if self._checkpoint else None
        if folder is not None:
            self.model.save(checkpoint_file(folder))
        checkpoint = Checkpoint(str(folder)) if folder else None
        report(select_metrics(self._names, logs or {}), checkpoint=checkpoint)


ReportCheckpointCallback = TuneReportCheckpointCallback


class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports each epoch's logs, and saves nothing."""

    def __init__(self, metrics: MetricNames = None, on: str | list[str] = "epoch_end") -> None:
        super().__init__([], on, metrics)
