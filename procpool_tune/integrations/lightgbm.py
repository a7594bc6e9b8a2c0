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
    """A LightGBM callback that reports each round's evaluation to the sweep.

    It works with `train`, `cv` and the estimators. When the sweep stops the trial early, training
    returns in its usual way. See docs/guides/boosting.md.

    A metric is named after its data set, as in `valid-l2`. Under `cv`, that is the mean of the
    folds, and `valid-l2-std` is their standard deviation.

    Args:
        metrics: Which metrics to report. Give a list of names, such as `["valid-l2"]`. To rename
            them, give a dict such as `{"loss": "valid-l2"}`. By default, all are reported.
        checkpoint: How often to save the booster. `True` saves it after every round, and a number
            such as 20 saves it every 20 rounds. Both also save it after the last round. By default
            it is not saved.

    Raises:
        ValueError: `checkpoint` is used with `cv`. This is raised in the first round.

    Examples:
        ```python
        import lightgbm
        from procpool_tune.integrations.lightgbm import ReportCallback

        def train(config, data, valid):
            lightgbm.train(config, data, valid_sets=[valid], callbacks=[ReportCallback()])
        ```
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
    """Return the path of the booster's file in a checkpoint, for `init_model` or `model_file`.

    Args:
        folder: A checkpoint, such as `results.best.checkpoint`. By default, it is the one that the
            running trial should continue from.

    Returns:
        The path, or None if there is no checkpoint to continue from.

    Examples:
        ```python
        import lightgbm
        from procpool_tune.integrations.lightgbm import checkpoint_file

        def best_model(results):
            return lightgbm.Booster(model_file=checkpoint_file(results.best.checkpoint))
        ```
    """
    return reporting.file_in_checkpoint(_FILE, folder)


def rounds_done() -> int:
    """Return how many rounds the checkpoint to continue from has, or 0 if there is none.

    Subtract it from `num_boost_round`, so that a trial which continues trains only the rest.

    Examples:
        ```python
        import lightgbm
        from procpool_tune.integrations.lightgbm import ReportCallback, checkpoint_file, rounds_done

        def train(config, data, valid):
            if rounds := 200 - rounds_done():
                lightgbm.train(
                    config, data, rounds, valid_sets=[valid],
                    init_model=checkpoint_file(), callbacks=[ReportCallback(checkpoint=20)],
                )
        ```
    """
    return reporting.steps_done()
