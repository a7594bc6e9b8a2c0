"""The functions that a Ray trainable calls, and the wrapper that calls it."""

import contextlib
import functools
import inspect
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import procpool_tune as pt

from .checkpoints import Checkpoint
from .refusals import refusal, refuse
from .trials import Identity, Naming, flat

DEFAULT_METRIC = "_metric"
_UNNAMED = Naming("", "")
_TOTALS_FILE = ".totals.json"


@dataclass
class Trainable:
    """A function, with what it asks of the machine."""

    function: Callable[..., Any]
    resources: dict[str, float] = field(default_factory=dict)
    naming: Naming = _UNNAMED

    @classmethod
    def of(cls, given: Any) -> "Trainable":
        if isinstance(given, type) or not callable(given):
            raise NotImplementedError(refusal(f"the trainable {given!r}, which is not a function,"))
        return given if isinstance(given, cls) else cls(given)

    @property
    def __name__(self) -> str:
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        return str(getattr(function, "__name__", "trainable")).strip("<>")

    def __call__(self, config: Any, **more: Any) -> Any:
        return self.function(config, **more)


def with_parameters(trainable: Any, **parameters: Any) -> Trainable:
    inner = Trainable.of(trainable)
    return replace(inner, function=pt.with_parameters(inner.function, **parameters))


def with_resources(trainable: Any, resources: Any) -> Trainable:
    advice = 'give a dict such as {"cpu": 2, "gpu": 1}'
    refuse("with_resources", advice, resources=not isinstance(resources, Mapping))
    amounts = {name.lower(): amount for name, amount in resources.items()}
    refuse(
        "with_resources",
        advice,
        **{k: v for k, v in amounts.items() if k not in ("cpu", "gpu", "memory")},
    )
    return replace(Trainable.of(trainable), resources=amounts)


class Context:
    """What `get_context` gives. It also keeps the running trial's clock."""

    def __init__(self, trainable: Trainable, config: Any) -> None:
        context = pt.get_context()
        self._identity = Identity(trainable.naming, context.trial_id, config)
        self._resources = {
            name.upper(): n for name, n in ({"cpu": 1} | trainable.resources).items()
        }
        self.directory = context.directory
        self.unreported_checkpoint: Path | None = None
        self.last_report: dict[str, Any] = {}
        self.totals = {"time_total_s": 0.0}
        self._began = self._last = time.monotonic()
        self._reports = 0

    def restore_totals(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if not self._reports:
                self.totals = json.loads((self.directory / _TOTALS_FILE).read_bytes())

    def with_ray_s_fields(self, metrics: dict[str, Any]) -> dict[str, Any]:
        before, self._last, self.last_report = self._last, time.monotonic(), metrics
        self._reports += 1
        self.totals["time_total_s"] += self._last - before
        for unit in ("timesteps", "episodes"):
            if count := metrics.get(f"{unit}_this_iter"):
                self.totals[f"{unit}_total"] = self.totals.get(f"{unit}_total", 0) + int(count)
        added: dict[str, Any] = {
            "timestamp": int(time.time()),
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
        return {**added, **self.totals, **metrics}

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


class InTrial(Trainable):
    """What `procpool_tune.run` is given."""

    def __call__(self, config: Any, **more: Any) -> None:
        global _current
        _current = context = Context(self, config)
        if os.environ.get("RAY_CHDIR_TO_TRIAL_DIR") != "0":
            os.chdir(context.directory)
        parameters = inspect.signature(self.function).parameters
        if "reporter" in parameters:
            more["reporter"] = report
        if "checkpoint_dir" in parameters and (checkpoint := get_checkpoint()):
            more["checkpoint_dir"] = checkpoint.path
        elif (
            "checkpoint_dir" in parameters
            and parameters["checkpoint_dir"].default is inspect.Parameter.empty
        ):
            more["checkpoint_dir"] = None
        result = self.function(config, **more)
        for item in result if inspect.isgenerator(result) else [result]:
            if item is not None:
                report(item)
        if context.unreported_checkpoint:
            report(context.last_report)


def report(metrics: Any = None, *, checkpoint: Checkpoint | None = None, **more: Any) -> None:
    """`report({"loss": x}, checkpoint=...)`, or the older `report(loss=x)` and `report(x)`."""
    if metrics is not None:
        more = {**(metrics if isinstance(metrics, Mapping) else {DEFAULT_METRIC: metrics}), **more}
    if _current is None:
        return
    folder = checkpoint.path if checkpoint else _current.unreported_checkpoint
    result, _current.unreported_checkpoint = _current.with_ray_s_fields(more), None
    if folder:
        (_current.directory / _TOTALS_FILE).write_text(json.dumps(_current.totals))
    pt.report(result, checkpoint=folder)


def get_checkpoint() -> Checkpoint | None:
    if (folder := pt.get_checkpoint()) and _current:
        _current.restore_totals()
    return Checkpoint(str(folder)) if folder else None


def get_context() -> Context:
    return _current or Context(Trainable(print), {})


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
