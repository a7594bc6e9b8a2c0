"""The functions that a Ray trainable calls, and the wrapper that calls it."""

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
from typing import Any

import procpool_tune as pt

from . import object_metrics
from .checkpoints import Checkpoint
from .trials import Identity, Naming, flat

DEFAULT_METRIC = "_metric"
_UNNAMED = Naming("", "")
_TOTALS_FILE = ".totals.json"


class Context:
    """What `get_context` gives. It also keeps the running trial's clock."""

    def __init__(self, naming: Naming, resources: Mapping[str, float], config: Any) -> None:
        context = pt.get_context()
        self._identity = Identity(naming, context.trial_id, config)
        self._resources = {name.upper(): n for name, n in {"cpu": 1, **resources}.items()}
        self.directory = context.directory
        self.config, self._last_config = config, flat(config)
        self._stored_config: str | None = None
        self.unreported_checkpoint: Path | None = None
        self.last_report: dict[str, Any] = {}
        self.totals = {"time_total_s": 0.0}
        self._began = self._last = time.monotonic()
        self._reports = 0

    def restore_totals(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if not self._reports:
                self.totals = json.loads((self.directory / _TOTALS_FILE).read_bytes())

    def add_ray_fields(self, metrics: dict[str, Any]) -> dict[str, Any]:
        before, self._last, self.last_report = self._last, time.monotonic(), metrics
        self._reports += 1
        self.totals["time_total_s"] += self._last - before
        for unit in ("timesteps", "episodes"):
            if count := metrics.get(f"{unit}_this_iter"):
                self.totals[f"{unit}_total"] = self.totals.get(f"{unit}_total", 0) + int(count)
        added: dict[str, Any] = {
            "timestamp": int(time.time()),
            "date": time.strftime("%Y-%m-%d_%H-%M-%S"),
            "time_this_iter_s": self._last - before,
            "time_since_restore": self._last - self._began,
            "iterations_since_restore": self._reports,
            "pid": os.getpid(),
        }
        # Our schedulers and searchers read only names at the top level.
        values = flat(metrics)
        for name in self._identity.naming.objectives:
            if name in values:
                added[name] = values[name]
            elif name == "neg_mean_loss" and "mean_loss" in values:
                added[name] = -values["mean_loss"]
        result = {**added, **self.totals, **metrics}
        return object_metrics.packed(result, self._config_in_luggage(), self.directory)

    def _config_in_luggage(self) -> str | None:
        """Only where a report's config may not be the one that the trial ends with."""
        earlier, self._last_config = self._last_config, flat(self.config)
        is_edited = earlier.keys() != self._last_config.keys() or any(
            value is not earlier[name] for name, value in self._last_config.items()
        )
        if is_edited or (self._identity.naming.configs_change and not self._stored_config):
            self._stored_config = object_metrics.stored({"config": self.config}, self.directory)
        return self._stored_config

    def get_trial_id(self) -> str:
        return self._identity.trial_id

    def get_trial_name(self) -> str:
        return str(self._identity)

    def get_trial_dir(self) -> str:
        return str(self.directory)

    def get_experiment_name(self) -> str:
        return self._identity.naming.experiment

    def get_trial_resources(self) -> Any:
        return SimpleNamespace(bundles=[self._resources], required_resources=self._resources)


_current: Context | None = None


@dataclass
class InTrial:
    """What `procpool_tune.run` is given."""

    function: Callable[..., Any]
    resources: Mapping[str, float]
    naming: Naming

    @property
    def __name__(self) -> str:
        return self.naming.trainable

    def __call__(self, config: Any) -> None:
        global _current
        config = self.naming.as_written(config)
        _current = context = Context(self.naming, self.resources, config)
        os.environ["TUNE_ORIG_WORKING_DIR"] = os.getcwd()
        multiprocessing.set_start_method(None, force=True)
        if os.environ.get("RAY_CHDIR_TO_TRIAL_DIR") != "0":
            os.chdir(context.directory)
        with object_metrics.noting_error(context.directory):
            result = self.function(config, **self._older_arguments())
            for item in result if inspect.isgenerator(result) else [result]:
                if item is not None:
                    report(item)
        if context.unreported_checkpoint:
            report(context.last_report)

    def _older_arguments(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters
        more: dict[str, Any] = {"reporter": report} if "reporter" in parameters else {}
        if folder := parameters.get("checkpoint_dir"):
            checkpoint = get_checkpoint()
            if checkpoint or folder.default is inspect.Parameter.empty:
                more["checkpoint_dir"] = checkpoint and checkpoint.path
        return more


def report(metrics: Any = None, *, checkpoint: Checkpoint | None = None, **more: Any) -> None:
    """`report({"loss": x}, checkpoint=...)`, or the older `report(loss=x)` and `report(x)`."""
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
    if (folder := pt.get_checkpoint()) and _current:
        _current.restore_totals()
    return Checkpoint(str(folder)) if folder else None


def get_context() -> Context:
    return _current or Context(_UNNAMED, {}, {})


@contextlib.contextmanager
def checkpoint_dir(step: int) -> Iterator[str]:
    """The older way to save: what is written here goes with the next report."""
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
