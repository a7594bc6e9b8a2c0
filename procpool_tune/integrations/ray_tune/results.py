"""Ray's `ResultGrid` and `ExperimentAnalysis`, as views of a sweep's trials.

They choose the best trial by Ray's rule, under which every trial competes, however it ended.
`Results.best` passes over trials that failed or were cut short, so the two can differ.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ...model.errors import needs_extra
from ...model.records import Metrics
from ...model.trial import internal_state
from ...space.space import Config
from .checkpoints import Checkpoint, PathLike
from .storage import stored_trials
from .trials import Trial, flat

if TYPE_CHECKING:
    from pandas import DataFrame

_Item = TypeVar("_Item")
_AVERAGED_RESULTS = {"avg": 0, "last-5-avg": 5, "last-10-avg": 10}
"""How many of a trial's last results each scope averages. 0 means all of them."""


def _frame(results: Iterable[Metrics]) -> "DataFrame":
    with needs_extra("a data frame", "report"):
        import pandas
    return pandas.DataFrame(list(map(flat, results)))


def _best(
    pairs: Iterable[tuple[float | None, _Item]], mode: str, finite: bool = True
) -> _Item | None:
    """Takes pairs of a value and an item, and returns the item with the best value, if any."""
    if mode not in ("min", "max"):
        raise ValueError(f'mode must be "min" or "max", not {mode!r}')
    usable = [(v, item) for v, item in pairs if v is not None and (math.isfinite(v) or not finite)]
    return (min if mode == "min" else max)(usable, key=lambda pair: pair[0])[1] if usable else None


def _score(trial: Trial, metric: str, mode: str, scope: str) -> float | None:
    """Returns the value that ranks a trial: its last, its best or an average, as `scope` says."""
    if scope == "last":
        # This avoids reading the whole history, unless the last result lacks the metric.
        last: float | None = flat(trial.last_result).get(metric)
        if last is not None:
            return last
    values: list[float] = [v for r in trial.results if (v := flat(r).get(metric)) is not None]
    if scope == "all":
        return _best(zip(values, values, strict=True), mode)
    if scope != "last" and scope not in _AVERAGED_RESULTS:
        scopes = ["last", "all", *_AVERAGED_RESULTS]
        raise ValueError(f"scope must be one of {scopes}, not {scope!r}")
    return statistics.fmean(values[-_AVERAGED_RESULTS.get(scope, 1) :]) if values else None


class ExperimentAnalysis:
    """The results of an experiment, as `tune.run` returns them.

    Given only a path, it reads the trials from that folder.
    """

    def __init__(
        self,
        experiment_checkpoint_path: PathLike,
        *,
        trials: list[Trial] | None = None,
        default_metric: str | None = None,
        default_mode: str | None = None,
    ) -> None:
        self.experiment_path = str(experiment_checkpoint_path)
        self.trials = stored_trials(Path(self.experiment_path)) if trials is None else trials
        self.default_metric, self.default_mode = default_metric, default_mode

    def _objective(self, metric: str | None, mode: str | None) -> tuple[str, str]:
        metric, mode = metric or self.default_metric, mode or self.default_mode
        if not (metric and mode):
            raise ValueError("give a metric and a mode, here or when starting the sweep")
        return metric, mode

    def get_best_trial(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str = "last",
        filter_nan_and_inf: bool = True,
    ) -> Trial | None:
        if len(self.trials) == 1:
            return self.trials[0]
        metric, mode = self._objective(metric, mode)
        counted = (trial for trial in self.trials if not internal_state(trial.ours)[0].is_discarded)
        scored = ((_score(trial, metric, mode, scope), trial) for trial in counted)
        return _best(scored, mode, filter_nan_and_inf)

    def get_best_config(self, *arguments: Any, **named: Any) -> Config | None:
        """Returns the config of `get_best_trial`, and takes the same arguments."""
        return getattr(self.get_best_trial(*arguments, **named), "config", None)

    def get_best_logdir(self, *arguments: Any, **named: Any) -> str | None:
        """Returns the folder of `get_best_trial`, and takes the same arguments."""
        return getattr(self.get_best_trial(*arguments, **named), "path", None)

    def get_best_checkpoint(
        self, trial: Trial, metric: str | None = None, mode: str | None = None
    ) -> Checkpoint | None:
        if not (metric or self.default_metric):
            return trial.checkpoint
        return Result(trial).get_best_checkpoint(*self._objective(metric, mode))

    def get_last_checkpoint(self, trial: Trial | None = None) -> Checkpoint | None:
        chosen: Trial = trial or self.best_trial
        return chosen.checkpoint

    def get_all_configs(self) -> dict[str, Config]:
        return {trial.path: trial.config for trial in self.trials}

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> "DataFrame":
        """Returns a row for each trial: its last result, or its best, given a metric and a mode."""

        def row(trial: Trial) -> Metrics:
            result = trial.last_result
            if metric and mode:
                result = _best(((flat(r).get(metric), r) for r in trial.results), mode) or result
            return {**result, "logdir": trial.path}

        return _frame(map(row, self.trials))

    def fetch_trial_dataframes(self) -> dict[str, "DataFrame"]:
        return {trial.trial_id: _frame(trial.results) for trial in self.trials}

    best_trial = property(get_best_trial)
    best_config = property(get_best_config)
    best_logdir = best_path = property(get_best_logdir)
    best_result = property(lambda self: self.best_trial.last_result)
    best_result_df = property(lambda self: _frame([self.best_result]).set_index("trial_id"))
    best_checkpoint = property(lambda self: self.get_best_checkpoint(self.best_trial))
    best_dataframe = property(lambda self: _frame(self.best_trial.results))
    results = property(lambda self: {trial.trial_id: trial.last_result for trial in self.trials})
    results_df = property(lambda self: _frame(self.results.values()).set_index("trial_id"))
    trial_dataframes = property(fetch_trial_dataframes)


class Result:
    """One trial's config, last metrics, error and checkpoints. It is an item of a `ResultGrid`."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.metrics, self.error = trial.last_result, trial.error
        self.config = self.metrics["config"]
        self.checkpoint, self.path, self.log_dir = trial.checkpoint, trial.path, Path(trial.path)

    @property
    def metrics_dataframe(self) -> "DataFrame":
        return _frame(self._trial.results)

    @property
    def best_checkpoints(self) -> list[tuple[Checkpoint, Metrics]]:
        return self._trial.checkpoints

    def get_best_checkpoint(self, metric: str, mode: str) -> Checkpoint | None:
        return _best(((flat(result).get(metric), c) for c, result in self.best_checkpoints), mode)

    def __repr__(self) -> str:
        return f"Result(metrics={self.metrics}, path={self.path!r}, checkpoint={self.checkpoint})"


class ResultGrid(Sequence[Result]):
    """The results of an experiment, as `Tuner.fit` returns them, with a `Result` for each trial."""

    def __init__(self, analysis: ExperimentAnalysis) -> None:
        self._analysis = analysis
        self.experiment_path = analysis.experiment_path
        self.errors = [error for trial in analysis.trials if (error := trial.error)]
        self.num_errors = len(self.errors)
        self.num_terminated = sum(trial.status == Trial.TERMINATED for trial in analysis.trials)

    def __len__(self) -> int:
        return len(self._analysis.trials)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        chosen = self._analysis.trials[index]
        return list(map(Result, chosen)) if isinstance(chosen, list) else Result(chosen)

    def get_best_result(self, *arguments: Any, **named: Any) -> Result:
        """Returns the best result. It takes `metric`, `mode`, `scope` and `filter_nan_and_inf`."""
        if (trial := self._analysis.get_best_trial(*arguments, **named)) is None:
            raise RuntimeError("no trial reported a finite value of that metric")
        return Result(trial)

    def get_dataframe(
        self, filter_metric: str | None = None, filter_mode: str | None = None
    ) -> "DataFrame":
        return self._analysis.dataframe(filter_metric, filter_mode)
