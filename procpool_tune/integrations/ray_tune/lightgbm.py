"""Ray's callbacks for LightGBM."""

import os

from lightgbm import Booster
from lightgbm.callback import CallbackEnv

from ..lightgbm import round_metrics
from ..reporting import MetricNames
from .boosting import BoostingCallback, Postprocess
from .checkpoints import PathLike


class TuneReportCheckpointCallback(BoostingCallback):
    """Reports each round, and saves the booster every `frequency` rounds and after the last."""

    CHECKPOINT_NAME = "model.txt"
    order = 20

    @classmethod
    def get_model(cls, checkpoint: PathLike, filename: str = CHECKPOINT_NAME) -> Booster:
        return Booster(model_file=os.path.join(checkpoint, filename))

    def __call__(self, env: CallbackEnv) -> None:
        rounds = env.iteration + 1
        saves = self._is_due(rounds) or (self._at_end and rounds == env.end_iteration)
        self._report(round_metrics(env, "-mean", "-stdv"), env.model, saves)


class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports each round, and saves nothing."""

    def __init__(
        self, metrics: MetricNames = None, results_postprocessing_fn: Postprocess | None = None
    ) -> None:
        super().__init__(metrics, None, 0, False, results_postprocessing_fn)
