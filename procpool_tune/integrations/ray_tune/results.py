"""`ResultGrid` and `ExperimentAnalysis`. As in Ray, every trial competes, however it ended."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from ...model.errors import needs_extra
from .checkpoints import Checkpoint
from .storage import stored_trials
from .trials import Trial, flat

_LAST_FEW = {"avg": 0, "last-5-avg": 5, "last-10-avg": 10}


def _frame(results: Iterable[Mapping[str, Any]]) -> Any:
    with needs_extra("a data frame", "report"):
        import pandas
    return pandas.DataFrame(list(map(flat, results)))


def _best(pairs: Iterable[tuple[Any, Any]], mode: str, finite: bool = True) -> Any:
    """The item with the best value, or None."""
    if mode not in ("min", "max"):
        raise ValueError(f'mode must be "min" or "max", not {mode!r}')
    usable = [(v, item) for v, item in pairs if v is not None and (math.isfinite(v) or not finite)]
    return (min if mode == "min" else max)(usable, key=lambda pair: pair[0])[1] if usable else None


def _score(trial: Trial, metric: str, mode: str, scope: str) -> Any:
    if scope == "last":
        last = flat(trial.last_result).get(metric)
        if last is not None:
            return last
    values = [value for result in trial.results if (value := flat(result).get(metric)) is not None]
    if scope == "all":
        return _best(zip(values, values, strict=True), mode)
    if scope != "last" and scope not in _LAST_FEW:
        raise ValueError(f"scope must be one of {['last', 'all', *_LAST_FEW]}, not {scope!r}")
    return statistics.fmean(values[-_LAST_FEW.get(scope, 1) :]) if values else None


class ExperimentAnalysis:
    def __init__(
        self,
        experiment_checkpoint_path: Any,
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
    ) -> Any:
        if len(self.trials) == 1:
            return self.trials[0]
        metric, mode = self._objective(metric, mode)
        scored = ((_score(trial, metric, mode, scope), trial) for trial in self.trials)
        return _best(scored, mode, filter_nan_and_inf)

    def get_best_config(self, *arguments: Any, **named: Any) -> Any:
        return getattr(self.get_best_trial(*arguments, **named), "config", None)

    def get_best_logdir(self, *arguments: Any, **named: Any) -> str | None:
        return getattr(self.get_best_trial(*arguments, **named), "path", None)

    def get_best_checkpoint(
        self, trial: Trial, metric: str | None = None, mode: str | None = None
    ) -> Any:
        if not (metric or self.default_metric):
            return trial.checkpoint
        return Result(trial).get_best_checkpoint(*self._objective(metric, mode))

    def get_last_checkpoint(self, trial: Trial | None = None) -> Any:
        return (trial or self.best_trial).checkpoint

    def get_all_configs(self) -> dict[str, Any]:
        return {trial.path: trial.config for trial in self.trials}

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> Any:
        """Each trial's last result, or with a metric and a mode its best."""

        def row(trial: Trial) -> dict[str, Any]:
            result = trial.last_result
            if metric and mode:
                result = _best(((flat(r).get(metric), r) for r in trial.results), mode) or result
            return {**result, "logdir": trial.path}

        return _frame(map(row, self.trials))

    def fetch_trial_dataframes(self) -> Any:
        return self.trial_dataframes

    best_trial = property(get_best_trial)
    best_config = property(get_best_config)
    best_logdir = best_path = property(get_best_logdir)
    best_result = property(lambda self: self.best_trial.last_result)
    best_result_df = property(lambda self: _frame([self.best_result]).set_index("trial_id"))
    best_checkpoint = property(lambda self: self.get_best_checkpoint(self.best_trial))
    best_dataframe = property(lambda self: _frame(self.best_trial.results))
    results = property(lambda self: {trial.trial_id: trial.last_result for trial in self.trials})
    results_df = property(lambda self: _frame(self.results.values()).set_index("trial_id"))
    trial_dataframes = property(lambda self: {t.trial_id: _frame(t.results) for t in self.trials})


class Result:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.metrics, self.error = trial.last_result, trial.error
        self.config = self.metrics["config"]
        self.checkpoint, self.path, self.log_dir = trial.checkpoint, trial.path, Path(trial.path)

    @property
    def metrics_dataframe(self) -> Any:
        return _frame(self._trial.results)

    @property
    def best_checkpoints(self) -> list[tuple[Checkpoint, dict[str, Any]]]:
        return self._trial.checkpoints

    def get_best_checkpoint(self, metric: str, mode: str) -> Any:
        return _best(((flat(result).get(metric), c) for c, result in self.best_checkpoints), mode)

    def __repr__(self) -> str:
        return f"Result(metrics={self.metrics}, path={self.path!r}, checkpoint={self.checkpoint})"


class ResultGrid(Sequence[Result]):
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
        """Takes `metric`, `mode`, `scope` and `filter_nan_and_inf`."""
        if (trial := self._analysis.get_best_trial(*arguments, **named)) is None:
            raise RuntimeError("no trial reported a finite value of that metric")
        return Result(trial)

    def get_dataframe(
        self, filter_metric: str | None = None, filter_mode: str | None = None
    ) -> Any:
        return self._analysis.dataframe(filter_metric, filter_mode)
