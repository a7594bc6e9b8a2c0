"""The base of Ray's callbacks for XGBoost and LightGBM. It imports neither library."""

from collections.abc import Callable, Mapping
from pathlib import Path

import procpool_tune as pt

from ...model.records import Metrics
from .. import reporting
from .checkpoints import Checkpoint
from .in_trial import report

Postprocess = Callable[[Metrics], Metrics]


class BoostingCallback:
    """Reports a round's metrics, with the booster as a checkpoint if one is due.

    Unlike procpool_tune's own callbacks, it lets the exception of an early stop end the trial.
    """

    CHECKPOINT_NAME: str

    def __init__(
        self,
        metrics: reporting.MetricNames = None,
        filename: str | None = None,
        frequency: int = 0,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Postprocess | None = None,
    ) -> None:
        self._names, self._file = metrics or None, filename or self.CHECKPOINT_NAME
        self._frequency, self._at_end = frequency, checkpoint_at_end
        self._postprocess = results_postprocessing_fn or dict

    def _is_due(self, rounds: int) -> bool:
        return bool(self._frequency) and rounds % self._frequency == 0

    def _report(self, values: Mapping[str, object], model: object, saves: bool) -> None:
        checkpoint = None
        # The model that XGBoost's `cv` passes cannot be saved.
        if saves and hasattr(model, "save_model"):
            checkpoint = Checkpoint(str(pt.new_checkpoint()))
            model.save_model(str(Path(checkpoint, self._file)))
        metrics = reporting.select_metrics(self._names, values)
        report(self._postprocess(metrics), checkpoint=checkpoint)
