"""Ray's callbacks and loggers, driven by one of ours."""

import contextlib
import json
import re
import warnings
from pathlib import Path
from typing import Any

import procpool_tune as pt

from ...space.values import label
from ...views.table import write_rows
from .trials import Naming, Trial, flat


def _nothing(self: Any, *arguments: Any, **info: Any) -> None:
    """A hook that is not overridden."""


class Callback:
    """Hooks get the keywords `iteration` and `trials`, and where they apply `trial`, `result`."""

    setup = on_step_begin = on_step_end = on_experiment_end = _nothing
    on_trial_start = on_trial_result = on_trial_complete = on_trial_error = _nothing
    on_trial_save = on_checkpoint = _nothing


class LoggerCallback(Callback):
    log_trial_start = log_trial_save = log_trial_result = log_trial_end = _nothing

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self.log_trial_start(trial)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Trial, result: Any, **info: Any
    ) -> None:
        self.log_trial_result(iteration, trial, result)

    def on_trial_save(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self.log_trial_save(trial)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self.log_trial_end(trial, failed=False)

    def on_trial_error(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self.log_trial_end(trial, failed=True)


class DefaultLogger(LoggerCallback):
    """Ray's JSON, CSV and TensorBoard loggers. Their files are written with or without it."""


class Logger:
    """The older kind, with an instance for each trial."""

    _init = on_result = flush = close = _nothing

    def __init__(self, config: Any, logdir: str, trial: Trial | None = None) -> None:
        self.config, self.logdir, self.trial = config, logdir, trial
        self._init()


class LegacyLoggerCallback(LoggerCallback):
    def __init__(self, logger_classes: list[type[Logger]]) -> None:
        self._classes = logger_classes
        self._loggers: dict[str, list[Logger]] = {}

    def log_trial_start(self, trial: Trial) -> None:
        self._loggers[trial.trial_id] = [
            kind(trial.config, trial.path, trial) for kind in self._classes
        ]

    def log_trial_result(self, iteration: int, trial: Trial, result: Any) -> None:
        for logger in self._loggers[trial.trial_id]:
            logger.on_result(result)

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        for logger in self._loggers.pop(trial.trial_id):
            logger.close()


class TrialFiles(Callback):
    """What Ray leaves in each trial's folder, and a link to it under the creator's name."""

    def on_trial_complete(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        folder, results = Path(trial.path), trial.results
        (folder / "params.json").write_text(
            json.dumps(trial.config, indent=2, default=label, skipkeys=True)
        )
        lines = (json.dumps(result, default=label, skipkeys=True) + "\n" for result in results)
        (folder / "result.json").write_text("".join(lines))
        rows = [flat({**result, "config": {}}) for result in results]
        with open(folder / "progress.csv", "w", encoding="utf-8", newline="") as file:
            write_rows(list({name: None for row in rows for name in row}), rows, file)
        if creator := trial.naming.dirname_creator:
            name = re.sub(r"[/\0]", "_", creator(trial))[:200]
            with contextlib.suppress(FileExistsError):
                (folder.parent / name).symlink_to(folder.name)

    on_trial_error = on_trial_complete


class Adapter(pt.Callback):
    def __init__(self, callback: Callback, naming: Naming) -> None:
        self._callback = callback
        self._naming = naming
        self._trials: list[Trial] = []
        self._open: dict[int, Trial] = {}
        self._saved: dict[int, Any] = {}
        self._iteration = 0

    def on_trial_start(self, trial: pt.Trial) -> None:
        self._open[trial.id] = view = Trial(self._naming, trial)
        self._trials.append(view)
        trial.directory.mkdir(parents=True, exist_ok=True)
        self._step("on_trial_start", trial=view)

    def on_report(self, trial: pt.Trial, metrics: dict[str, Any]) -> None:
        view = self._open[trial.id]
        view.config = self._naming.as_written(trial.config)
        self._step("on_trial_result", trial=view, result=(result := view.result(metrics)))
        if any(result.get(k) and not metrics.get(k) for k in ("done", "should_checkpoint")):
            text = "a callback changed a result, to no effect: here callbacks only observe"
            warnings.warn(text, pt.SweepWarning, stacklevel=1)
        if trial.checkpoint != self._saved.get(trial.id):
            self._saved[trial.id] = trial.checkpoint
            self._step("on_trial_save", trial=view)
            self._step("on_checkpoint", trial=view, checkpoint=view.checkpoint)

    def on_trial_end(self, trial: pt.Trial) -> None:
        view = self._open.pop(trial.id)
        self._step("on_trial_error" if view.error else "on_trial_complete", trial=view)

    def on_sweep_end(self, results: Any) -> None:
        self._callback.on_experiment_end(trials=self._trials)

    def _step(self, hook: str, **details: Any) -> None:
        self._iteration += 1
        for name, more in (("on_step_begin", {}), (hook, details), ("on_step_end", {})):
            getattr(self._callback, name)(iteration=self._iteration, trials=self._trials, **more)


def adapted(callback: Callback, naming: Naming) -> pt.Callback:
    """It takes the callback's class name, which is what a warning shows."""
    named: type[Adapter] = type(type(callback).__name__, (Adapter,), {})
    return named(callback, naming)
