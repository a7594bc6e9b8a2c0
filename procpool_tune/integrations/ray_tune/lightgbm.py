"""Ray's LightGBM callback."""

import os
from typing import Any

from lightgbm import Booster

from ..lightgbm import evaluation
from .boosting import Reporter


class TuneReportCheckpointCallback(Reporter):
    CHECKPOINT_NAME = "model.txt"
    order = 20

    @classmethod
    def get_model(cls, checkpoint: Any, filename: str = CHECKPOINT_NAME) -> Booster:
        return Booster(model_file=os.path.join(checkpoint, filename))

    def __call__(self, env: Any) -> None:
        rounds = env.iteration + 1
        saves = self._is_due(rounds) or (self._at_end and rounds == env.end_iteration)
        self._report(evaluation(env, "-mean", "-stdv"), env.model, saves)


class TuneReportCallback(TuneReportCheckpointCallback):
    def __init__(self, metrics: Any = None, results_postprocessing_fn: Any = None) -> None:
        super().__init__(metrics, None, 0, False, results_postprocessing_fn)
