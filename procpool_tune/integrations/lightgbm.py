"""Reports from LightGBM's `train`, `cv` and estimators."""

from pathlib import Path
from typing import Any

from ..model.errors import needs_extra
from . import reporting

with needs_extra("ReportCallback", "lightgbm"):
    from lightgbm import CVBooster
    from lightgbm.callback import EarlyStopException

__all__ = ["ReportCallback", "checkpoint_file", "rounds_done"]

_FILE = "model.txt"


class ReportCallback:
    """Reports each round's evaluation, as `valid-l2`, and ends training on an early stop.

    Under `cv` a value is the mean of the folds, beside `valid-l2-std`.

    Args:
        metrics: The names to report, or `{reported name: LightGBM's}`. By default all.
        checkpoint: Save the booster after each round, or after that many, and after the last.
    """

    order = 25
    """Before its own early stopping, which ends a round with an exception."""

    def __init__(self, metrics: reporting.Names = None, *, checkpoint: int = False) -> None:
        self._names, self._every = metrics, checkpoint

    def __call__(self, env: Any) -> None:
        if self._every and isinstance(env.model, CVBooster):
            raise reporting.refuse_checkpoint_of_cv()
        folder, done = None, env.iteration + 1
        if self._every and (done % self._every == 0 or done == env.end_iteration):
            folder = reporting.saved(lambda f: env.model.save_model(f / _FILE), done)
        if reporting.is_told_to_stop(reporting.selected(self._names, evaluation(env)), folder):
            raise EarlyStopException(env.iteration, env.evaluation_result_list)


def evaluation(env: Any, mean: str = "", spread: str = "-std") -> dict[str, float]:
    """Under `cv`, names have these endings."""
    values: dict[str, float] = {}
    for data, metric, value, _, *rest in env.evaluation_result_list or ():
        # Before version 4.6, `cv` puts both names in the second.
        name = metric.replace(" ", "-") if data == "cv_agg" else f"{data}-{metric}"
        is_cv = bool(rest) and rest[0] is not None
        values |= {name + mean: value, name + spread: rest[0]} if is_cv else {name: value}
    return values


def checkpoint_file(folder: Path | None = None) -> Path | None:
    """The booster in a checkpoint: by default the one to continue from, to pass as `init_model`."""
    return reporting.file_in_checkpoint(_FILE, folder)


def rounds_done() -> int:
    """In the checkpoint to continue from. Take them off `num_boost_round`."""
    return reporting.steps_done()
