"""The code that runs in a worker: the wrapper around a trainable, and the functions that it calls.

Ray adds fields of its own to every result, such as `time_total_s`, and schedulers and stop
conditions may read them. `report` therefore adds them here, before the result leaves the worker.
The totals among them are saved in the trial's folder with each checkpoint, so that they continue
when the trial continues from one.
"""

import contextlib
import inspect
import json
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import procpool_tune as pt

from ...model.records import Metrics
from ...space.space import Config
from . import object_metrics
from .checkpoints import Checkpoint
from .trials import Naming, TrialIdentity, flat

DEFAULT_METRIC = "_metric"
"""The name of a value that is reported or returned without one."""
_UNNAMED = Naming("", "")
_TOTALS_FILE = ".totals.json"


class Context:
    """The running trial, as `get_context` returns it. It also keeps the trial's totals."""

    def __init__(self, naming: Naming, resources: Mapping[str, float], config: Config) -> None:
        context = pt.get_context()
        self._identity = TrialIdentity(naming, context.trial_id, config)
        self._resources = {name.upper(): n for name, n in {"cpu": 1, **resources}.items()}
        self.directory = context.directory
        self.config, self._last_config = config, flat(config)
        self._config_file: str | None = None
        self.unreported_checkpoint: Path | None = None
        """A folder from `checkpoint_dir`, which goes with the next report."""
        self.last_report: Metrics = {}
        self.totals = {"time_total_s": 0.0}
        self._began = self._last_time = time.monotonic()
        self._reports = 0

    def restore_totals(self) -> None:
        """Continues from the totals at the last checkpoint, unless this attempt has reported."""
        with contextlib.suppress(OSError, ValueError):
            if not self._reports:
                self.totals = json.loads((self.directory / _TOTALS_FILE).read_bytes())

    def add_ray_fields(self, metrics: Metrics) -> Metrics:
        """Returns a report with Ray's own fields added, in the form that the journal holds."""
        previous_time, self._last_time = self._last_time, time.monotonic()
        self.last_report = metrics
        self._reports += 1
        self.totals["time_total_s"] += self._last_time - previous_time
        for unit in ("timesteps", "episodes"):
            if count := metrics.get(f"{unit}_this_iter"):
                self.totals[f"{unit}_total"] = self.totals.get(f"{unit}_total", 0) + int(count)
        added = {
            "timestamp": int(time.time()),
            "date": time.strftime("%Y-%m-%d_%H-%M-%S"),
            "time_this_iter_s": self._last_time - previous_time,
            "time_since_restore": self._last_time - self._began,
            "iterations_since_restore": self._reports,
            "pid": os.getpid(),
        }
        # An objective may be nested, as in "eval/loss", but our schedulers and searchers read only
        # names at the top level.
        values = flat(metrics)
        for name in self._identity.naming.objectives:
            if name in values:
                added[name] = values[name]
            elif name == "neg_mean_loss" and "mean_loss" in values:
                added[name] = -values["mean_loss"]
        result = {**added, **self.totals, **metrics}
        return object_metrics.pack(result, self._save_config_if_needed(), self.directory)

    def _save_config_if_needed(self) -> str | None:
        """Returns the name of a file with the config as it is now, or None if none is needed.

        In Ray, each result has the config that gave it. That can differ from the trial's stored
        config if the trainable has edited it, or if PBT replaces it later.
        """
        earlier, self._last_config = self._last_config, flat(self.config)
        is_edited = earlier.keys() != self._last_config.keys() or any(
            value is not earlier[name] for name, value in self._last_config.items()
        )
        if is_edited or (self._identity.naming.configs_change and not self._config_file):
            self._config_file = object_metrics.save({"config": self.config}, self.directory)
        return self._config_file

    def get_trial_id(self) -> str:
        return self._identity.trial_id

    def get_trial_name(self) -> str:
        return str(self._identity)

    def get_trial_dir(self) -> str:
        return str(self.directory)

    def get_experiment_name(self) -> str:
        return self._identity.naming.experiment

    def get_trial_resources(self) -> SimpleNamespace:
        return SimpleNamespace(bundles=[self._resources], required_resources=self._resources)


_current: Context | None = None


@dataclass
class TrialFunction:
    """The function that `procpool_tune.run` is given. It calls a trainable as Ray would."""

    function: Callable[..., object]
    resources: Mapping[str, float]
    naming: Naming

    @property
    def __name__(self) -> str:
        return self.naming.trainable

    def __call__(self, config: Config) -> None:
        global _current
        config = self.naming.in_written_order(config)
        _current = context = Context(self.naming, self.resources, config)
        os.environ["TUNE_ORIG_WORKING_DIR"] = os.getcwd()
        # In Ray, a trial does not inherit the start method that the script has set.
        multiprocessing.set_start_method(None, force=True)
        if os.environ.get("RAY_CHDIR_TO_TRIAL_DIR") != "0":
            os.chdir(context.directory)
        with object_metrics.saving_error_type(context.directory):
            result = self.function(config, **self._legacy_arguments())
            for item in result if inspect.isgenerator(result) else [result]:
                if item is not None:
                    report(item)
        if context.unreported_checkpoint:
            # A checkpoint is kept only with a report, so the last report is sent again.
            report(context.last_report)

    def _legacy_arguments(self) -> dict[str, object]:
        """Returns the `reporter` and `checkpoint_dir` of older Ray, if the function takes them."""
        parameters = inspect.signature(self.function).parameters
        more: dict[str, object] = {"reporter": report} if "reporter" in parameters else {}
        if parameter := parameters.get("checkpoint_dir"):
            checkpoint = get_checkpoint()
            if checkpoint or parameter.default is inspect.Parameter.empty:
                more["checkpoint_dir"] = checkpoint and checkpoint.path
        return more


def report(metrics: object = None, *, checkpoint: Checkpoint | None = None, **more: object) -> None:
    """Reports one result. Outside a trial, this does nothing.

    It takes `report({"loss": x}, checkpoint=...)`, and the older `report(loss=x)` and `report(x)`.
    """
    if metrics is not None:
        more = {**(metrics if isinstance(metrics, Mapping) else {DEFAULT_METRIC: metrics}), **more}
    if _current is None:
        return
    folder = checkpoint.path if checkpoint else _current.unreported_checkpoint
    result, _current.unreported_checkpoint = _current.add_ray_fields(more), None
    if folder:
        (_current.directory / _TOTALS_FILE).write_text(json.dumps(_current.totals))
    pt.report(result, checkpoint=folder)


def get_checkpoint() -> Checkpoint | None:
    """Returns the checkpoint to continue from, or None to start from the beginning."""
    if (folder := pt.get_checkpoint()) and _current:
        _current.restore_totals()
    return Checkpoint(str(folder)) if folder else None


def get_context() -> Context:
    """Returns the running trial's context. Outside a trial, it returns one with empty names."""
    return _current or Context(_UNNAMED, {}, {})


@contextlib.contextmanager
def checkpoint_dir(step: int) -> Iterator[str]:
    """Gives a folder to save in, as older Ray did. Its contents go with the next report."""
    folder = get_context().directory / ".next_checkpoint"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    yield str(folder)
    get_context().unreported_checkpoint = folder


def get_trial_id() -> str:
    return get_context().get_trial_id()


def get_trial_name() -> str:
    return get_context().get_trial_name()


def get_trial_dir() -> str:
    return get_context().get_trial_dir()


def get_experiment_name() -> str:
    return get_context().get_experiment_name()


def is_session_enabled() -> bool:
    return _current is not None
