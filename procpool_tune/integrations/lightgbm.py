"""A callback that reports from LightGBM's `train`, `cv` and estimators."""

from pathlib import Path

from ..model.errors import needs_extra
from . import reporting

with needs_extra("ReportCallback", "lightgbm"):
    from lightgbm import CVBooster
    from lightgbm.callback import CallbackEnv, EarlyStopException

__all__ = ["ReportCallback", "checkpoint_file", "rounds_done"]

_FILE = "model.txt"


class ReportCallback:
    """Reports each round's evaluation, and ends training cleanly when the sweep stops the trial.

    A metric is named after its data set, as in `valid-l2`. Under `cv`, that is the mean of the
    folds, and `valid-l2-std` is their standard deviation.

    Args:
        metrics: The names to report, or `{reported name: name as above}`. By default, all.
        checkpoint: True saves the booster after every round, and a number saves it after that many
            rounds. Either also saves it after the last round.
    """

    order = 25
    """Puts this before LightGBM's own early stopping, which ends a round with an exception."""

    def __init__(self, metrics: reporting.MetricNames = None, *, checkpoint: int = False) -> None:
        self._names, self._every = metrics, checkpoint

    def __call__(self, env: CallbackEnv) -> None:
        if self._every and isinstance(env.model, CVBooster):
            raise reporting.cv_checkpoint_error()
        folder, rounds = None, env.iteration + 1
        if self._every and (rounds % self._every == 0 or rounds == env.end_iteration):
            folder = reporting.write_checkpoint(lambda f: env.model.save_model(f / _FILE), rounds)
        metrics = reporting.select_metrics(self._names, round_metrics(env))
        if reporting.report_and_check_stop(metrics, folder):
            raise EarlyStopException(env.iteration, env.evaluation_result_list or [])


def round_metrics(
    env: CallbackEnv, mean_suffix: str = "", std_suffix: str = "-std"
) -> dict[str, float]:
    """Returns this round's metrics by name. Under `cv`, each has a mean and a deviation."""
    values: dict[str, float] = {}
    for data, metric, value, _, *rest in env.evaluation_result_list or ():
        # Before version 4.6, `cv` puts the names of both the data set and the metric in `metric`.
        name = metric.replace(" ", "-") if data == "cv_agg" else f"{data}-{metric}"
        if rest and rest[0] is not None:
            values |= {name + mean_suffix: value, name + std_suffix: rest[0]}
        else:
            values[name] = value
    return values


def checkpoint_file(folder: Path | None = None) -> Path | None:
    """Returns the booster's file in a checkpoint, to pass as `init_model`.

    The default is the checkpoint that the trial continues from. If there is none, returns None.
    """
    return reporting.file_in_checkpoint(_FILE, folder)


def rounds_done() -> int:
    """Returns the rounds in the checkpoint to continue from, to subtract from `num_boost_round`."""
    return reporting.steps_done()
