"""Ray's callbacks and loggers, and the adapter through which a sweep calls them.

In Ray, a callback runs inside the controller's loop and can change a result. Here it is called
after the fact, so it can only observe, and one that tries to stop or save a trial gets a warning.
"""

import contextlib
import json
import re
import warnings
from pathlib import Path
from typing import Any

import procpool_tune as pt

from ...model.records import Metrics
from ...space.space import Config
from ...space.values import label
from ...views.table import write_rows
from .trials import Naming, Trial, flat


def _do_nothing(self: Any, *arguments: Any, **info: Any) -> None:
    """Serves as each hook that a subclass does not override."""


class Callback:
    """The base class of a script's callbacks.

    A hook gets the keywords `iteration` and `trials`, and also `trial` and `result` if they apply.
    """

    setup = on_step_begin = on_step_end = on_experiment_end = _do_nothing
    on_trial_start = on_trial_result = on_trial_complete = on_trial_error = _do_nothing
    on_trial_save = on_checkpoint = _do_nothing


class LoggerCallback(Callback):
    """A callback with simpler hooks, whose names start with `log_trial_`."""

    log_trial_start = log_trial_save = log_trial_result = log_trial_end = _do_nothing

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: object
    ) -> None:
        self.log_trial_start(trial)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: Metrics, **info: object
    ) -> None:
        self.log_trial_result(iteration, trial, result)

    def on_trial_save(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: object
    ) -> None:
        self.log_trial_save(trial)

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: object
    ) -> None:
        self.log_trial_end(trial, failed=False)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: object
    ) -> None:
        self.log_trial_end(trial, failed=True)


class DefaultLogger(LoggerCallback):
    """Stands for Ray's JSON, CSV and TensorBoard loggers.

    It does nothing, because their files are written whether or not a script asks for them.
    """


class Logger:
    """The base class of the loggers in older versions of Ray. Each trial gets its own instance."""

    _init = on_result = flush = close = _do_nothing

    def __init__(self, config: Config, logdir: str, trial: Trial | None = None) -> None:
        self.config, self.logdir, self.trial = config, logdir, trial
        self._init()


class LegacyLoggerCallback(LoggerCallback):
    """A callback that makes an instance of each `Logger` class for each trial, and feeds it."""

    def __init__(self, logger_classes: list[type[Logger]]) -> None:
        self._classes = logger_classes
        self._loggers: dict[str, list[Logger]] = {}

    def log_trial_start(self, trial: Trial) -> None:
        self._loggers[trial.trial_id] = [
            kind(trial.config, trial.path, trial) for kind in self._classes
        ]

    def log_trial_result(self, iteration: int, trial: Trial, result: Metrics) -> None:
        for logger in self._loggers[trial.trial_id]:
            logger.on_result(result)

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        for logger in self._loggers.pop(trial.trial_id):
            logger.close()


class TrialFileWriter(Callback):
    """Writes the files that Ray leaves in a trial's folder, when the trial ends.

    The folder's own name is fixed, so the name from `trial_dirname_creator` becomes a link to it.
    """

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: object
    ) -> None:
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


class _CallbackAdapter(pt.Callback):
    """A procpool_tune callback that calls the hooks of one Ray callback."""

    def __init__(self, callback: Callback, naming: Naming) -> None:
        self._callback = callback
        self._naming = naming
        self._trials: list[Trial] = []
        self._unfinished: dict[int, Trial] = {}
        self._last_checkpoints: dict[int, Path | None] = {}
        self._iteration = 0

    def on_trial_start(self, trial: pt.Trial) -> None:
        self._unfinished[trial.id] = view = Trial(self._naming, trial)
        self._trials.append(view)
        assert trial.directory is not None
        trial.directory.mkdir(parents=True, exist_ok=True)
        self._call("on_trial_start", trial=view)

    def on_report(self, trial: pt.Trial, metrics: Metrics) -> None:
        view = self._unfinished[trial.id]
        # PBT may have changed the config since the trial began.
        view.config = self._naming.in_written_order(trial.config)
        self._call("on_trial_result", trial=view, result=(result := view.result(metrics)))
        if any(result.get(k) and not metrics.get(k) for k in ("done", "should_checkpoint")):
            text = "a callback changed a result, to no effect: here callbacks only observe"
            warnings.warn(text, pt.SweepWarning, stacklevel=1)
        if trial.checkpoint != self._last_checkpoints.get(trial.id):
            self._last_checkpoints[trial.id] = trial.checkpoint
            self._call("on_trial_save", trial=view)
            self._call("on_checkpoint", trial=view, checkpoint=view.checkpoint)

    def on_trial_end(self, trial: pt.Trial) -> None:
        view = self._unfinished.pop(trial.id)
        self._call("on_trial_error" if view.error else "on_trial_complete", trial=view)

    def on_sweep_end(self, results: object) -> None:
        self._callback.on_experiment_end(trials=self._trials)

    def _call(self, hook: str, **details: object) -> None:
        """Calls a hook as one iteration of Ray's loop, between the hooks that begin and end one."""
        self._iteration += 1
        for name, more in (("on_step_begin", {}), (hook, details), ("on_step_end", {})):
            getattr(self._callback, name)(iteration=self._iteration, trials=self._trials, **more)


def adapt_callback(callback: Callback, naming: Naming) -> pt.Callback:
    """Returns a callback for `run` that drives a Ray callback."""
    # A warning names a callback by its class, so the adapter takes the name of the script's class.
    named: type[_CallbackAdapter] = type(type(callback).__name__, (_CallbackAdapter,), {})
    return named(callback, naming)
