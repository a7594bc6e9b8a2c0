"""Reports from XGBoost's `train`, `cv` and estimators."""

from pathlib import Path
from typing import Any

from ..model.errors import needs_extra
from . import reporting

with needs_extra("ReportCallback", "xgboost"):
    from xgboost.callback import TrainingCallback

__all__ = ["ReportCallback", "checkpoint_file", "rounds_done"]

_FILE = "model.ubj"


class ReportCallback(TrainingCallback):
    """Reports each round's evaluation, as `valid-logloss`, and ends training on an early stop.

    Under `cv` a value is the mean of the folds, beside `valid-logloss-std`.

    Args:
        metrics: The names to report, or `{reported name: XGBoost's}`. By default all.
        checkpoint: Save the booster after each round, or after that many, and at the end.
    """

    def __init__(self, metrics: reporting.Names = None, *, checkpoint: int = False) -> None:
        super().__init__()
        self._names, self._every = metrics, checkpoint
        self._is_owed = False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if self._every and not hasattr(model, "save_model"):
            raise reporting.refuse_checkpoint_of_cv()
        values: dict[str, Any] = {}
        for name, value in latest(evals_log).items():
            values |= (
                {name: value[0], f"{name}-std": value[1]} if type(value) is tuple else {name: value}
            )
        is_due = self._every and model.num_boosted_rounds() % self._every == 0
        self._is_owed = bool(self._every and not is_due)
        metrics = reporting.selected(self._names, values)
        stops = reporting.is_told_to_stop(metrics, _saved(model) if is_due else None)
        if stops and not hasattr(model, "save_model") and model.attr("best_iteration") is None:
            # `cv` takes any stop for its own early stopping, and cuts its table there.
            model.best_iteration = epoch
        return stops

    def after_training(self, model: Any) -> Any:
        # Its own early stopping gives no notice.
        if self._is_owed:
            reporting.is_told_to_stop({}, _saved(model))
        return model


def latest(evals_log: Any) -> dict[str, Any]:
    return {f"{data}-{name}": log[name][-1] for data, log in evals_log.items() for name in log}


def _saved(model: Any) -> Path:
    return reporting.saved(lambda f: model.save_model(f / _FILE), model.num_boosted_rounds())


def checkpoint_file(folder: Path | None = None) -> Path | None:
    """The booster in a checkpoint: by default the one to continue from, to pass as `xgb_model`."""
    return reporting.file_in_checkpoint(_FILE, folder)


def rounds_done() -> int:
    """In the checkpoint to continue from. Take them off `num_boost_round`."""
    return reporting.steps_done()
