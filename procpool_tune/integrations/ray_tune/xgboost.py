"""Ray's XGBoost callback."""

import os
from typing import Any

from xgboost import Booster
from xgboost.callback import TrainingCallback

from ..xgboost import latest
from .boosting import Reporter


class TuneReportCheckpointCallback(Reporter, TrainingCallback):
    CHECKPOINT_NAME = "model.ubj"
    _unsaved: dict[str, Any] | None = None

    @classmethod
    def get_model(cls, checkpoint: Any, filename: str = CHECKPOINT_NAME) -> Booster:
        return Booster(model_file=os.path.join(checkpoint, filename))

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        values, is_due = latest(evals_log), self._is_due(epoch + 1)
        self._unsaved = None if is_due else values
        self._report(values, model, saves=is_due)
        return False

    def after_training(self, model: Any) -> Any:
        if self._at_end and self._unsaved is not None:
            self._report(self._unsaved, model, saves=True)
        return model


class TuneReportCallback(TuneReportCheckpointCallback):
    def __init__(self, metrics: Any = None, results_postprocessing_fn: Any = None) -> None:
        super().__init__(metrics, None, 0, False, results_postprocessing_fn)
