"""A callback that reports from XGBoost's `train`, `cv` and estimators."""

from pathlib import Path
from typing import Any

from ..model.errors import needs_extra
from . import reporting

with needs_extra("ReportCallback", "xgboost"):
    from xgboost import Booster
    from xgboost.callback import TrainingCallback

__all__ = ["ReportCallback", "checkpoint_file", "rounds_done"]

Score = float | tuple[float, float]
"""A metric's value in one round. Under `cv`, it is the folds' mean and standard deviation."""

_FILE = "model.ubj"


class ReportCallback(TrainingCallback):
    """An XGBoost callback that reports each round's evaluation to the sweep.

    It works with `train`, `cv` and the estimators. When the sweep stops the trial early, training
    returns in its usual way. See docs/guides/boosting.md.

    A metric is named after its data set, as in `valid-logloss`. Under `cv`, that is the mean of the
    folds, and `valid-logloss-std` is their standard deviation.

    Args:
        metrics: Which metrics to report. Give a list of names, such as `["valid-logloss"]`. To
            rename them, give a dict such as `{"loss": "valid-logloss"}`. By default, all are
            reported.
        checkpoint: How often to save the booster. `True` saves it after every round, and a number
            such as 20 saves it every 20 rounds. Both also save it when training ends. By default it
            is not saved.

    Raises:
        ValueError: `checkpoint` is used with `cv`. This is raised in the first round.

    Examples:
        ```python
        import xgboost
        from procpool_tune.integrations.xgboost import ReportCallback

        def train(config, data, valid):
            xgboost.train(config, data, 200, evals=[(valid, "valid")], callbacks=[ReportCallback()])
        ```
    """

    _has_unsaved_rounds = False

    def __init__(self, metrics: reporting.MetricNames = None, *, checkpoint: int = False) -> None:
        super().__init__()
        self._names, self._every = metrics, checkpoint

    def after_iteration(self, model: Any, epoch: int, evals_log: TrainingCallback.EvalsLog) -> bool:
        # `cv` passes an object of a private class, which holds a booster for each fold.
        is_cv = not hasattr(model, "save_model")
        if self._every and is_cv:
            raise reporting.cv_checkpoint_error()
        values: dict[str, float] = {}
        for name, score in round_metrics(evals_log).items():
            if isinstance(score, tuple):
                values[name], values[f"{name}-std"] = score
            else:
                values[name] = score
        is_due = self._every and model.num_boosted_rounds() % self._every == 0
        self._has_unsaved_rounds = bool(self._every and not is_due)
        metrics = reporting.select_metrics(self._names, values)
        stops = reporting.report_and_check_stop(metrics, _save(model) if is_due else None)
        if stops and is_cv and model.attr("best_iteration") is None:
            # `cv` takes any stop for its own early stopping, and cuts its table at this round.
            model.best_iteration = epoch
        return stops

    def after_training(self, model: Booster) -> Booster:
        # XGBoost's own early stopping gives no notice, so only now is the last round known.
        if self._has_unsaved_rounds:
            reporting.report_and_check_stop({}, _save(model))
        return model


def round_metrics(evals_log: TrainingCallback.EvalsLog) -> dict[str, Score]:
    """Returns the latest round's metrics by name."""
    return {f"{data}-{name}": log[name][-1] for data, log in evals_log.items() for name in log}


def _save(model: Booster) -> Path:
    rounds = model.num_boosted_rounds()
    return reporting.write_checkpoint(lambda folder: model.save_model(folder / _FILE), rounds)


def checkpoint_file(folder: Path | None = None) -> Path | None:
    """Return the path of the booster's file in a checkpoint, for `xgb_model` or `model_file`.

    Args:
        folder: A checkpoint, such as `results.best.checkpoint`. By default, it is the one that the
            running trial should continue from.

    Returns:
        The path, or None if there is no checkpoint to continue from.

    Examples:
        ```python
        import xgboost
        from procpool_tune.integrations.xgboost import checkpoint_file

        def best_model(results):
            return xgboost.Booster(model_file=checkpoint_file(results.best.checkpoint))
        ```
    """
    return reporting.file_in_checkpoint(_FILE, folder)


def rounds_done() -> int:
    """Return how many rounds the checkpoint to continue from has, or 0 if there is none.

    Subtract it from `num_boost_round`, so that a trial which continues trains only the rest.

    Examples:
        ```python
        import xgboost
        from procpool_tune.integrations.xgboost import ReportCallback, checkpoint_file, rounds_done

        def train(config, data, valid):
            xgboost.train(
                config, data, 200 - rounds_done(), evals=[(valid, "valid")],
                xgb_model=checkpoint_file(), callbacks=[ReportCallback(checkpoint=20)],
            )
        ```
    """
    return reporting.steps_done()
