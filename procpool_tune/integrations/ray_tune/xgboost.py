"""Ray's callbacks for XGBoost."""

import os

from xgboost import Booster
from xgboost.callback import TrainingCallback

from ..reporting import MetricNames
from ..xgboost import Score, round_metrics
from .boosting import BoostingCallback, Postprocess
from .checkpoints import PathLike


class TuneReportCheckpointCallback(BoostingCallback, TrainingCallback):
    """Reports each round, and saves the booster every `frequency` rounds and at the end."""

    CHECKPOINT_NAME = "model.ubj"
    _unsaved: dict[str, Score] | None = None
    """The latest round's metrics, if they were reported without a checkpoint."""

    @classmethod
    def get_model(cls, checkpoint: PathLike, filename: str = CHECKPOINT_NAME) -> Booster:
        return Booster(model_file=os.path.join(checkpoint, filename))

    def after_iteration(
        self, model: object, epoch: int, evals_log: TrainingCallback.EvalsLog
    ) -> bool:
        values, is_due = round_metrics(evals_log), self._is_due(epoch + 1)
        self._unsaved = None if is_due else values
        self._report(values, model, saves=is_due)
        return False

    def after_training(self, model: Booster) -> Booster:
        if self._at_end and self._unsaved is not None:
            self._report(self._unsaved, model, saves=True)
        return model


class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports each round, and saves nothing."""

    def __init__(
        self, metrics: MetricNames = None, results_postprocessing_fn: Postprocess | None = None
    ) -> None:
        super().__init__(metrics, None, 0, False, results_postprocessing_fn)
